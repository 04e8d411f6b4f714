// Steps through one run's listing, showing each line's values and highlighting the current line.
import {
  createButton,
  createControlBar,
  createDetails,
  createElement,
  createLabel,
  createSelect,
  formatNumber,
  loadScript,
} from "./dom.js";
import { computeScheduleFactors, createErrorResult, evaluateInputs } from "./engine.js";
import { renderMath } from "./math_text.js";

const STEPPER_DIGITS = 6; // enough to show a small term, such as AdEMAMix's slow average at t = 1

/** Format a scalar, a vector, or a matrix in row-major order. @param {number[]} values @param {number} columnCount */
function formatValues(values, columnCount = 1) {
  const elements = values.map((value) => formatNumber(value, STEPPER_DIGITS));
  if (elements.length === 1) return elements[0];
  if (columnCount === 1) return `(${elements.join(", ")})`;
  const rows = [elements.slice(0, columnCount), elements.slice(columnCount)]
    .filter((row) => row.length > 0)
    .map((row) => row.join(" "));
  return `[${rows.join("; ")}]`;
}

/** @param {TraceRecord} record @param {boolean} isCondition */
function formatRecord({ columnCount, values }, isCondition) {
  return isCondition ? String(Boolean(values[0])) : formatValues(values, columnCount);
}

/**
 * Return what the listing takes as given at `step`: the loss, the start, the schedule's factor, and
 * the option that each symbol stands for.
 * @param {State} state @param {Rule} rule @param {Record<string, number>} options @param {number} step
 */
function renderInputs(state, rule, options, step) {
  const { problem, schedule } = state;
  const columnCount = problem.start.length / 2;
  const factor = computeScheduleFactors(state)[Math.max(step - 1, 0)];
  const createItem = (/** @type {(Node | string)[]} */ ...parts) =>
    createElement("li", {}, ...parts);
  const createCode = (/** @type {string} */ text) => createElement("code", {}, text);
  const problemItems = [
    createItem(
      renderMath("f(x, y)", "f(x, y)"),
      " = ",
      createCode(problem.formula),
      columnCount > 1 ? ", summed over the columns" : "",
    ),
    createItem(renderMath("\\theta_0", "θ_0"), ` = ${formatValues(problem.start, columnCount)}`),
    createItem(`schedule factor = ${formatValues([factor])} (${schedule.replaceAll("_", " ")})`),
  ];
  if (problem.noise)
    problemItems.push(createItem(`gradient noise with standard deviation ${problem.noise}`));
  const optionItems = evaluateInputs(state, rule, options, factor).map((input) => {
    const isConstant = Number.isFinite(Number(input.python));
    const scaling = input.isScheduled && schedule !== "constant" ? " × schedule factor" : "";
    const definition = isConstant ? [] : [" = ", createCode(input.python), scaling];
    return createItem(
      renderMath(input.tex, input.text),
      ...definition,
      ` = ${formatValues([input.value])}`,
    );
  });
  return [problemItems, optionItems].map((items) => createElement("ul", {}, ...items));
}

/** @param {ListingRow} row */
function renderListingRow({ tex, text, depth, comment }) {
  const texSegments = tex.split("\t");
  const segments = text
    .split("\t")
    .map((segment, index) =>
      index % 2 ? renderMath(texSegments[index], segment) : createElement("b", {}, segment),
    );
  const statement = createElement("span", { title: comment }, ...segments);
  statement.style.marginLeft = `${1.2 * depth}em`;
  return createElement("div", {}, statement, createElement("span", { className: "value" }));
}

export class Stepper {
  /** @type {Run | undefined} */
  run;
  traceIndex = Infinity; // the current record in #trace; draw() clamps it to the last
  /** @type {TraceRecord[]} */
  #trace = [];
  /** @type {ListingRow[]} */
  #renderedListing = [];
  #listingElement = createElement("div", {
    className: "stepper-listing",
    tabIndex: 0,
    role: "group",
    ariaLabel: "The listing",
  });
  #inputsElement = createElement("div", { className: "stepper-inputs" });
  #stepLabel = createElement("span", { role: "status" });
  #selectContainer = createElement("span");
  element = createDetails("Step through the listing");

  /** @param {import("./figure.js").LiveFigure} figure */
  constructor(figure) {
    this.figure = figure;
    const controlBar = createControlBar(
      this.#selectContainer,
      createButton("From the start", () => figure.seek(0, 0)),
      createButton("Previous line", () => this.#moveByLine(-1)),
      createButton("Next line", () => this.#moveByLine(1)),
      this.#stepLabel,
    );
    this.element.append(controlBar, this.#inputsElement, this.#listingElement);
    this.element.ontoggle = async () => {
      this.draw();
      if (!this.element.open || !figure.assetsUrl || window.katex) return;
      await loadScript(`${figure.assetsUrl}katex.min.js`).catch(() => {}); // the text form remains
      this.#renderedListing = []; // forces a re-render with KaTeX
      this.draw();
    };
  }

  rebuildControls() {
    const { runs } = this.figure.state;
    const runIndex = Math.max(0, runs.indexOf(/** @type {Run} */ (this.run)));
    this.run = runs[runIndex];
    const choices = runs.map(({ label }, index) => [String(index), label]);
    const select = createSelect(choices, (value) => {
      this.run = runs[Number(value)];
      this.traceIndex = Infinity;
      this.draw();
    });
    select.value = String(runIndex);
    this.#selectContainer.replaceChildren(runs.length > 1 ? createLabel("Optimizer", select) : "");
  }

  /** @param {1 | -1} direction */
  #moveByLine(direction) {
    const { currentStep, state } = this.figure;
    const nextIndex = this.traceIndex + direction;
    const nextStep = currentStep + direction;
    if (nextIndex >= 0 && nextIndex < this.#trace.length) this.figure.seek(currentStep, nextIndex);
    else if (nextStep >= 0 && nextStep <= state.steps)
      this.figure.seek(nextStep, direction > 0 ? 0 : Infinity);
  }

  draw() {
    if (!this.element.open) return;
    const { state, rules, currentStep } = this.figure;
    const { run } = this;
    const rule = run && rules.get(run.name);
    const { listing, traceRecords, error } = run
      ? this.figure.simulateRun(run, currentStep)
      : createErrorResult("add an optimizer");
    this.#inputsElement.replaceChildren(
      ...(rule && !error
        ? renderInputs(state, rule, run.options, currentStep)
        : [`No listing: ${error}`]),
    );
    if (listing !== this.#renderedListing)
      this.#listingElement.replaceChildren(...listing.map(renderListingRow));
    this.#renderedListing = listing;
    const listedLineNumbers = new Set(listing.flatMap((row) => row.lineNumbers));
    this.#trace = traceRecords.filter(({ lineNumber }) => listedLineNumbers.has(lineNumber));
    this.traceIndex = Math.min(this.traceIndex, this.#trace.length - 1);
    const currentLineNumber = this.#trace[this.traceIndex]?.lineNumber;
    const latestRecords = new Map(
      this.#trace.slice(0, this.traceIndex + 1).map((record) => [record.lineNumber, record]),
    );
    this.#stepLabel.textContent = currentStep ? `t = ${currentStep}` : "before the first step";
    listing.forEach(({ lineNumbers, isCondition }, index) => {
      const rowElement = this.#listingElement.children[index];
      rowElement.ariaCurrent = lineNumbers.includes(currentLineNumber) ? "step" : null;
      rowElement.children[1].textContent = lineNumbers
        .flatMap((lineNumber) => latestRecords.get(lineNumber) ?? [])
        .map((record) => formatRecord(record, isCondition))
        .join(",\u2002");
    });
  }
}
