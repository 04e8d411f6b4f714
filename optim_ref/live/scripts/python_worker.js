// The client of worker.js. Every request ends in a response or a failure, within a timeout.

/** @type {Record<string, {status: string, failure: string, timeoutSeconds: number, advice: string}>} */
const WORKER_PHASES = {
  loading: {
    status: "Loading Python…",
    failure: "Failed to load Python",
    timeoutSeconds: 300,
    advice: "Check the connection, then press Run to retry.",
  },
  executing: {
    status: "Running…",
    failure: "The source did not finish",
    timeoutSeconds: 30,
    advice: "Look for an infinite loop outside the rule, then press Run.",
  },
  compiling: {
    status: "Compiling…",
    failure: "The rule did not compile",
    timeoutSeconds: 120,
    advice: "Simplify it, then press Run.",
  },
};

export class PythonWorker {
  /** @type {Worker | undefined} */
  #worker;
  #phase = ""; // a key of WORKER_PHASES while a request is pending
  #timeoutId = 0;

  /**
   * @param {string} url
   * @param {{
   *   onProgress(status: string): void,
   *   onResponse(response: CompileResponse): void,
   *   onFailure(message: string): void,
   * }} listener
   */
  constructor(url, listener) {
    this.url = url;
    this.listener = listener;
  }

  get isStarted() {
    return this.#worker !== undefined;
  }

  get isBusy() {
    return this.#phase !== "";
  }

  /** Execute `source` and compile its rule. The first call loads Python. @param {string} source */
  submit(source) {
    this.#enterPhase(this.#worker ? "executing" : "loading");
    this.#worker ??= this.#createWorker();
    this.#worker.postMessage(source);
  }

  terminate() {
    this.#worker?.terminate();
    this.#worker = undefined;
    this.#enterPhase("");
  }

  #createWorker() {
    const worker = new Worker(this.url, { type: "module" });
    worker.onerror = (event) => {
      event.preventDefault();
      this.#fail(event.message ?? "network error");
    };
    worker.onmessage = ({ data: { phase = "", response, failure } }) => {
      if (failure) return this.#fail(failure);
      this.#enterPhase(phase);
      if (response) this.listener.onResponse(response);
    };
    return worker;
  }

  /** @param {string} phase */
  #enterPhase(phase) {
    clearTimeout(this.#timeoutId);
    this.#phase = phase;
    if (!phase) return;
    const { status, timeoutSeconds } = WORKER_PHASES[phase];
    const failOnTimeout = () => this.#fail(`timed out after ${timeoutSeconds} s`);
    this.#timeoutId = setTimeout(failOnTimeout, 1000 * timeoutSeconds);
    this.listener.onProgress(status);
  }

  /** @param {string} reason */
  #fail(reason) {
    if (!this.isBusy) return;
    const { failure, advice } = WORKER_PHASES[this.#phase];
    this.terminate();
    this.listener.onFailure(`${failure} (${reason}). ${advice}`);
  }
}
