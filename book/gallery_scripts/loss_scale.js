// The scale that maps a loss to a colour, or to a height, in both panels.
import { computeTicks } from "../../optim_ref/live/scripts/chart.js";
import { createElement, formatNumber } from "../../optim_ref/live/scripts/dom.js";

export class LossScale {
  /**
   * @param {(number | null)[]} losses the values to span; null is ignored
   * @param {boolean} isLog ignored unless every loss is positive
   * @param {string[]} colours hex colours, from the lowest loss to the highest
   */
  constructor(losses, isLog, colours = []) {
    const finiteLosses = losses.filter((loss) => loss !== null);
    this.low = finiteLosses.reduce((a, b) => Math.min(a, b), finiteLosses[0] ?? 1);
    this.high = finiteLosses.reduce((a, b) => Math.max(a, b), this.low + 1e-9);
    this.isLog = isLog && this.low > 0;
    this.colours = colours;
  }

  /** Map `loss` to [0, 1], and null to NaN. @param {number | null} loss */
  normalize(loss) {
    const { low, high } = this;
    if (loss === null) return NaN;
    return this.isLog ? Math.log(loss / low) / Math.log(high / low) : (loss - low) / (high - low);
  }

  /** @param {number} loss */
  getColour(loss) {
    return this.colours[Math.round(this.normalize(loss) * (this.colours.length - 1))];
  }

  /** Return round losses within the scale. */
  getTicks() {
    const { low, high } = this;
    if (!this.isLog || high < 5 * low) return computeTicks(low, high, 8);
    const exponents = computeTicks(Math.floor(Math.log10(low)), Math.log10(high), 7, 1);
    const factors = high < 100 * low ? [1, 2, 5] : high < 3000 * low ? [1, 3] : [1];
    return exponents
      .flatMap((exponent) => factors.map((factor) => factor * 10 ** exponent))
      .filter((tick) => tick >= low && tick <= high);
  }

  /** Return a colour bar with the ticks. */
  createLegend() {
    const labels = this.getTicks().map((tick) => {
      const label = createElement("span", {}, formatNumber(tick));
      label.style.left = `${100 * this.normalize(tick)}%`;
      return label;
    });
    const range = `${formatNumber(this.low)} to ${formatNumber(this.high)}`;
    const ariaLabel = `The ${this.isLog ? "logarithmic" : "linear"} colour scale, from ${range}`;
    const bar = createElement(
      "div",
      { className: "colour-bar", role: "img", ariaLabel },
      ...labels,
    );
    bar.style.backgroundImage = `linear-gradient(to right, ${this.colours})`;
    return bar;
  }
}
