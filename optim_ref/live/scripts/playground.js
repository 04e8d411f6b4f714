// <optim-playground>: a live figure with problem controls, tuning, links, exports and an editor.
import {
  createButton,
  createControlBar,
  createDetails,
  createElement,
  getErrorMessage,
} from "./dom.js";
import { Editor } from "./editor.js";
import { LEARNING_RATE_GRID, tuneLearningRate } from "./engine.js";
import { generatePython, renderImage } from "./export.js";
import { LiveFigure } from "./figure.js";
import { ProblemControls } from "./problem_controls.js";
import {
  decodeState,
  encodeState,
  isEncodedState,
  validateOptions,
  validateState,
} from "./state.js";
import { UrlStore } from "./url_store.js";
import { ViewportControls } from "./viewport_controls.js";

/** Copy `text`, and report the outcome in `notice`. @param {string} text @param {string} subject @param {HTMLElement} notice */
async function copyToClipboard(text, subject, notice) {
  try {
    await navigator.clipboard.writeText(text);
    notice.textContent = `The ${subject} is copied.`;
  } catch {
    const input = createElement("textarea", {
      value: text,
      readOnly: true,
      ariaLabel: `The ${subject}`,
    });
    notice.replaceChildren(
      `The browser denied access to the clipboard. Copy the ${subject} from here:`,
      input,
    );
    input.select();
  }
}

export class Playground extends LiveFigure {
  #editor = new Editor(this);
  #problemControls = new ProblemControls(this);
  #urlStore = new UrlStore();
  #defaultFragment = "";
  /** @type {object | undefined} identifies the latest load from the URL, while that is pending */
  #pendingLoad;
  #linkError = this.createNotice({ className: "error-message banner", role: "alert" });
  #ruleError = createElement("p", { className: "error-message banner", role: "alert" });
  #statusMessage = this.createNotice({ role: "status" });
  #pythonListing = createElement("pre", { tabIndex: 0 });
  #pythonDetails = createDetails("Python that gives these paths");

  /** Add the playground's controls, and load the state in the URL. */
  async initialize() {
    const { startWarning, element: problemElement } = this.#problemControls;
    const gestures = matchMedia("(pointer: coarse)").matches
      ? "Tap the plot or drag the ring to move the start. Use two fingers to pan and zoom."
      : "Click the plot or drag the ring to move the start. Drag the plot to pan; Ctrl+scroll zooms.";
    new ViewportControls(this);
    this.prepend(this.#linkError, this.#ruleError, problemElement);
    this.contourView.element.after(startWarning);
    this.charts.after(createElement("p", { className: "hint" }, gestures));
    const actionBar = createControlBar(
      createButton("Tune learning rates", () => this.#tuneLearningRates()),
      createButton("Copy link", () =>
        copyToClipboard(this.#getLink(), "link", this.#statusMessage),
      ),
      createButton("Save image", () => this.#downloadImage()),
    );
    this.stepper.element.before(actionBar, this.#statusMessage, this.#editor.element);
    const copyStatus = this.createNotice({ role: "status" });
    const copyButton = createButton("Copy the program", () =>
      copyToClipboard(generatePython(this), "program", copyStatus),
    );
    this.#pythonDetails.append(this.#pythonListing, copyButton, copyStatus);
    this.#pythonDetails.ontoggle = () => this.#updatePythonListing();
    this.append(this.#pythonDetails);
    this.#defaultFragment = encodeState(validateState(this.state));
    this.#urlStore.restoreBackup();
    addEventListener("hashchange", () => this.#handleHashChange());
    this.inert = true;
    await this.#loadStateFromUrl();
    this.inert = false;
    if (location.search !== "?edit") return;
    this.#editor.reveal();
    history.replaceState(null, "", location.pathname + location.hash); // only on arrival
  }

  #handleHashChange() {
    if (isEncodedState(location.hash) || !location.href.includes("#"))
      return this.#loadStateFromUrl();
    // A link to a heading replaced the fragment
    const fragment = encodeState(this.state);
    this.#urlStore.reset(this.#defaultFragment);
    this.#urlStore.save(fragment);
  }

  /** Load the state in the URL, or the default. An invalid link stays there until the first edit. */
  async #loadStateFromUrl() {
    const load = {};
    this.#pendingLoad = load;
    this.#urlStore.reset("");
    let [state, linkError] = [decodeState(this.#defaultFragment), ""];
    try {
      const linkedState = isEncodedState(location.hash) ? decodeState(location.hash) : state;
      await this.#tryFetchRules(linkedState.runs);
      validateOptions(linkedState.runs, this.rules);
      state = linkedState;
    } catch (error) {
      linkError = `This is the default figure, because the link is invalid: ${getErrorMessage(error)}`;
      await this.#tryFetchRules(state.runs);
    }
    if (this.#pendingLoad !== load) return;
    this.state = state;
    this.#editor.showLinkedSource();
    this.#problemControls.update(true);
    this.rebuildControls();
    this.#pendingLoad = undefined;
    this.#urlStore.reset(encodeState(this.state));
    this.#linkError.textContent = linkError;
    if (linkError) this.#linkError.scrollIntoView({ block: "nearest" });
  }

  /** Fetch the rules of `runs`. On failure, offer to retry. @param {Run[]} runs */
  async #tryFetchRules(runs) {
    try {
      await this.fetchRules(runs);
      this.#ruleError.replaceChildren();
    } catch (error) {
      const retryButton = createButton("Retry", async () => {
        await this.#tryFetchRules(this.state.runs);
        this.rebuildControls();
      });
      this.#ruleError.replaceChildren(`${getErrorMessage(error)} `, retryButton);
    }
  }

  rebuildControls() {
    if (this.state.runs.every((run) => !this.isRuleMissing(run))) this.#ruleError.replaceChildren();
    this.#editor.rebuildControls();
    super.rebuildControls();
  }

  update() {
    super.update();
    this.#problemControls.update();
    this.#updatePythonListing();
  }

  handleStateChange() {
    super.handleStateChange();
    if (!this.#pendingLoad) this.#urlStore.save(encodeState(this.state));
  }

  draw() {
    super.draw();
    this.#editor.draw();
  }

  #updatePythonListing() {
    if (this.#pythonDetails.open) this.#pythonListing.textContent = generatePython(this);
  }

  async #tuneLearningRates() {
    const warnings = [];
    for (const run of [...this.state.runs]) {
      this.#statusMessage.textContent = `Tuning ${run.label}…`;
      await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve))); // paints it
      const rule = this.rules.get(run.name);
      const rate = rule ? tuneLearningRate(this.state, rule, run.options) : NaN;
      if (!rule?.learningRateName || Number.isNaN(rate)) {
        warnings.push(`No usable learning rate for ${run.label}.`);
        continue;
      }
      run.options[rule.learningRateName] = rate;
      this.rebuildControls();
      if (rate === LEARNING_RATE_GRID[0] || rate === LEARNING_RATE_GRID.at(-1))
        warnings.push(`The best learning rate for ${run.label} is at the grid boundary.`);
    }
    const seedText = this.state.problem.noise ? " on the same three seeds" : "";
    const summary =
      `Tuned over ${LEARNING_RATE_GRID.length} learning rates from 0.00001 to 10${seedText}, ` +
      "by the mean loss over the last tenth of the run.";
    this.#statusMessage.textContent = [summary, ...warnings].join(" ");
  }

  #getLink() {
    return location.href.split(/[?#]/)[0] + encodeState(this.state);
  }

  #downloadImage() {
    createElement("a", { href: renderImage(this).toDataURL(), download: "playground.png" }).click();
  }
}
