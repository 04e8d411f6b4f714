// The chart of each run's loss against the step.
import { Chart, computeTicks } from "./chart.js";
import { formatNumber } from "./dom.js";

const MAX_DECADES = 12; // below the initial loss; smaller values are mostly rounding error

/** Choose a log or linear scale, and its limits in scaled units. @param {Result[]} results */
function chooseLossAxis(results) {
  const validResults = results.filter(({ error, loss }) => !error && Number.isFinite(loss[0]));
  const initialLoss = validResults[0]?.loss[0] ?? 1;
  let [minLoss, maxLoss] = [initialLoss, initialLoss];
  for (const { loss, lastStep } of validResults) {
    for (let step = 0; step <= lastStep; step++) {
      minLoss = Math.min(minLoss, loss[step]);
      maxLoss = Math.max(maxLoss, loss[step]);
    }
  }
  const floor = initialLoss / 10 ** MAX_DECADES;
  const isLogScale = initialLoss > 0 && minLoss > -floor;
  // Clamp far below `floor`: clamping at `floor` would draw a false plateau
  const scaleLoss = (/** @type {number} */ loss) =>
    isLogScale ? Math.log10(Math.max(loss, floor ** 2 / initialLoss)) : loss;
  const ceiling = isLogScale
    ? 1000 * initialLoss
    : initialLoss + 2 * Math.max(initialLoss - minLoss, 1);
  const bottom = scaleLoss(isLogScale ? Math.max(minLoss, floor) : minLoss);
  const top = scaleLoss(Math.min(maxLoss, ceiling));
  const padding = isLogScale
    ? Math.max(0.04 * (top - bottom), (1.1 - top + bottom) / 2)
    : 0.04 * (top - bottom) || 1;
  return { isLogScale, scaleLoss, bottom: bottom - padding, top: top + padding };
}

/**
 * Return ticks at powers of 10 and, if those are few, at 2 and 5 times each. All are base-10 logs.
 * @param {number} bottom @param {number} top
 */
export function computeLogTicks(bottom, top, count = 7) {
  const majorTicks = computeTicks(bottom, top, count, 1);
  if (majorTicks.length >= 3) return majorTicks;
  const minorTicks = [...majorTicks, majorTicks[0] - 1]
    .flatMap((exponent) => [2, 5].map((factor) => exponent + Math.log10(factor)))
    .filter((tick) => tick >= bottom && tick <= top);
  return [...majorTicks, ...minorTicks];
}

export class LossView {
  chart = new Chart();
  element = this.chart.canvas;

  /** @param {import("./figure.js").LiveFigure} figure */
  constructor(figure) {
    this.figure = figure;
    this.element.ariaLabel = "Each optimizer's loss against the step";
  }

  draw() {
    const { chart } = this;
    const { results, state, currentStep } = this.figure;
    const { isLogScale, scaleLoss, bottom, top } = chooseLossAxis(results);
    chart.reset([0, state.steps, bottom, top]);
    const xTicks = computeTicks(0, state.steps, 4, 1);
    const yTicks = isLogScale ? computeLogTicks(bottom, top) : computeTicks(bottom, top, 7);
    chart.drawAxes(["step", "loss"], [xTicks, yTicks], (tick) =>
      formatNumber(isLogScale ? 10 ** tick : tick),
    );
    for (let index = results.length - 1; index >= 0; index--) {
      const { loss, lastStep, error } = results[index];
      if (error) continue;
      chart.drawCurve(
        state.runs[index].colour,
        Math.min(currentStep, lastStep),
        currentStep > lastStep,
        (step) => step,
        (step) => scaleLoss(loss[step]),
      );
    }
  }
}
