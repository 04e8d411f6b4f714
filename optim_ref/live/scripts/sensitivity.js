// Detects a run that amplifies rounding errors, and so depends on the platform that computes it.
// IEEE 754 fixes the results of + − × ÷ and √, but each math library rounds the rest differently.
import { computeScheduleFactors, simulate } from "./engine.js";

const INEXACT_FUNCTIONS = /** @type {const} */ (["pow", "exp", "log", "sin", "cos", "tan", "tanh"]);
// A hundredth of the agreement that is promised, since the true rounding errors are unknown
const SEPARATION_THRESHOLD = 1e-8;

let perturbationCount = 0;

/** Move `value` up or down by about one ulp, in an aperiodic pattern. @param {number} value */
function perturbValue(value) {
  const direction = (++perturbationCount * Math.SQRT2) % 1 < 0.5 ? 1 : -1;
  return value * (1 + direction * Number.EPSILON);
}

/** @param {(x: number, y: number) => number} compute @returns {PropertyDescriptor} */
function describePerturbedFunction(compute) {
  const value = (/** @type {number} */ x, /** @type {number} */ y) => {
    const result = compute(x, y);
    return Number.isInteger(result) ? result : perturbValue(result);
  };
  return { value };
}

/** @type {Arithmetic} */
const PERTURBED_ARITHMETIC = {
  name: "perturbed",
  math: Object.create(
    Math,
    Object.fromEntries(
      INEXACT_FUNCTIONS.map((name) => [name, describePerturbedFunction(Math[name])]),
    ),
  ),
  computeFactors: (state) => computeScheduleFactors(state).map(perturbValue),
};

/**
 * Repeat a run with perturbed rounding. Return the first step at which it separates from
 * `result`, or undefined if it never does.
 * @param {State} state @param {Rule} rule @param {Record<string, number>} options
 * @param {Result} result
 */
export function findSeparationStep(state, rule, options, { path, lastStep }) {
  perturbationCount = 0;
  const perturbedPath = simulate(state, rule, options, -1, PERTURBED_ARITHMETIC).path;
  const parameterCount = state.problem.start.length;
  const index = path.subarray(0, parameterCount * (lastStep + 1)).findIndex((x, i) => {
    const tolerance = SEPARATION_THRESHOLD * Math.max(1, Math.abs(x));
    return !(Math.abs(x - perturbedPath[i]) <= tolerance);
  });
  return index < 0 ? undefined : Math.floor(index / parameterCount);
}
