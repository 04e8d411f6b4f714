// A result that is too slow to compute in one frame, so a coarse version comes first.

const FIRST_PASS_STEPS = 100_000; // optimizer steps, about 2 ms

/**
 * Return the resolutions to compute in order. Each is twice the previous one, and the first is
 * the finest that is affordable during a drag.
 * @param {number} finalResolution @param {(resolution: number) => number} countSteps
 */
export function planResolutions(finalResolution, countSteps) {
  const resolutions = [finalResolution];
  while (resolutions[0] > 4 && countSteps(resolutions[0]) > FIRST_PASS_STEPS)
    resolutions.unshift(Math.ceil(resolutions[0] / 2));
  return resolutions;
}

/** @template T */
export class Refinement {
  /** @type {T | undefined} */
  result;
  /** @type {Generator<T | undefined> | undefined} */
  #job;
  #key = "";

  get isPending() {
    return this.#job !== undefined;
  }

  /**
   * If `inputs` have changed, start a job. It yields each version of the result, and undefined
   * wherever it can pause. Its first version is computed at once, unless `keepsResult`.
   * @param {unknown} inputs @param {() => Generator<T | undefined>} createJob
   */
  restart(inputs, createJob, keepsResult = false) {
    const key = JSON.stringify(inputs);
    if (key === this.#key) return;
    this.#key = key;
    this.#job = createJob();
    if (!keepsResult) this.advance(Infinity);
  }

  /** Work until the next version or `deadline`; return whether `result` changed. @param {number} deadline */
  advance(deadline) {
    while (this.#job && performance.now() < deadline) {
      const { value, done } = this.#job.next();
      if (done) this.#job = undefined;
      else if (value !== undefined) {
        this.result = value;
        return true;
      }
    }
    return false;
  }
}
