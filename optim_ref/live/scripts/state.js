// Validates a figure's state, and encodes it as a URL fragment.
import { compileFormula, computeScheduleFactors, isValidValue } from "./engine.js";
import {
  CATALOGUE,
  DIVERGENCE_THRESHOLD,
  MAX_RUNS,
  MAX_STEPS,
  migrateFormula,
  PALETTE,
  SCHEDULES,
} from "./generated.js";

export const EDITED_RULE_NAME = "edited"; // the `name` of the run that the editor's source defines
export const MAX_SOURCE_LENGTH = 20000;
const PAGE_RULE_NAME_PATTERN = /^\w+\/\w+$/; // a rule that a page defines: sgd/gradient_descent
const MAX_MINIMA = 98;
const LINK_FORMAT = 2; // docs/live.md describes each format

/**
 * Throw unless `isValid`, with a message that ends with `value`, truncated.
 * @param {unknown} isValid @param {string} requirement @param {unknown} value
 */
function checkValue(isValid, requirement, value) {
  if (isValid) return;
  const text = typeof value === "number" ? String(value) : String(JSON.stringify(value));
  throw new Error(`${requirement}, got ${text.length > 40 ? `${text.slice(0, 40)}…` : text}`);
}

/** @param {any} value @param {number[]} allowedLengths */
function isCoordinateArray(value, ...allowedLengths) {
  return (
    Array.isArray(value) &&
    allowedLengths.includes(value.length) &&
    value.every((x) => Number.isFinite(x) && Math.abs(x) <= DIVERGENCE_THRESHOLD)
  );
}

/** @param {any} bounds left, right, bottom, top */
export function isValidWindow(bounds) {
  return isCoordinateArray(bounds, 4) && bounds[0] < bounds[1] && bounds[2] < bounds[3];
}

/** Return the start as one point, or as one for each column of a matrix. @param {Problem} problem */
export function getStartPoints({ start }) {
  const columnCount = start.length / 2;
  return start.slice(0, columnCount).map((x, column) => [x, start[column + columnCount]]);
}

/** Return whether a link can hold a run of the rule `name`. @param {string} name */
export function isLinkableRule(name) {
  return (
    Object.hasOwn(CATALOGUE, name) || PAGE_RULE_NAME_PATTERN.test(name) || name === EDITED_RULE_NAME
  );
}

/** @param {any} problem @returns {Problem} */
function validateProblem(problem) {
  checkValue(problem, "problem must be an object", problem);
  const { formula, start, window, minima, noise } = problem;
  checkValue(Number.isFinite(noise) && noise >= 0, "noise must be a non-negative number", noise);
  const range = `within ±${DIVERGENCE_THRESHOLD.toExponential()}`;
  checkValue(isCoordinateArray(start, 2, 4), `start must be 2 or 4 numbers ${range}`, start);
  checkValue(isValidWindow(window), `window must be non-empty x and y ranges ${range}`, window);
  checkValue(
    Array.isArray(minima) &&
      minima.length <= MAX_MINIMA &&
      minima.every((point) => isCoordinateArray(point, 2)),
    `minima must be an array of at most ${MAX_MINIMA} points`,
    minima,
  );
  compileFormula(String(formula));
  return { formula: String(formula), start, window, minima, noise };
}

/** @param {any} run @returns {Run} */
function validateRun(run) {
  const name = String(run?.name);
  checkValue(isLinkableRule(name), "name must be an optimizer in the catalogue", name);
  // A stored link may hold a colour that is no longer in PALETTE
  const colour = /^#[0-9a-f]{6}$/i.test(run.colour) ? String(run.colour) : PALETTE[0];
  return {
    name,
    label: String(run.label ?? name).slice(0, 60),
    colour,
    options: { ...run.options },
  };
}

/** Return a copy of untrusted `input` with only the known keys, or throw. @param {any} input */
export function validateState(input) {
  const { problem, steps, seed, schedule, runs, python } = input;
  checkValue(
    Number.isInteger(steps) && steps >= 1 && steps <= MAX_STEPS,
    `steps must be an integer from 1 to ${MAX_STEPS.toLocaleString("en")}`,
    steps,
  );
  checkValue(seed === seed >>> 0, "seed must be an integer from 0 to 4,294,967,295", seed);
  checkValue(Array.isArray(runs), "runs must be an array", runs);
  checkValue(runs.length <= MAX_RUNS, `runs must have at most ${MAX_RUNS} entries`, runs.length);
  const sourceLength = String(python).length;
  checkValue(
    sourceLength <= MAX_SOURCE_LENGTH,
    `python must have at most ${MAX_SOURCE_LENGTH} characters`,
    sourceLength,
  );
  /** @type {State} */
  const state = {
    problem: validateProblem(problem),
    steps,
    seed,
    schedule: String(schedule),
    runs: runs.map(validateRun),
    python: python === undefined ? undefined : String(python),
  };
  computeScheduleFactors(state); // throws if the schedule is invalid
  return state;
}

/** Throw if an option is outside its range. @param {Run[]} runs @param {Map<string, Rule>} rules */
export function validateOptions(runs, rules) {
  for (const { name, options } of runs) {
    for (const option of rules.get(name)?.options ?? []) {
      const value = options[option.name];
      const isValid = value === undefined || isValidValue(option, value);
      checkValue(isValid, `${option.name} must be in ${option.interval}`, value);
    }
  }
}

/** Return whether `fragment` holds a state, as opposed to an anchor. @param {string} fragment */
export function isEncodedState(fragment) {
  return /^#(%7B|\{)/i.test(fragment);
}

/** @param {State} state */
export function encodeState(state) {
  const { problem, steps, seed, schedule, runs, python } = state;
  const json = JSON.stringify({
    format: LINK_FORMAT,
    problem,
    steps,
    seed,
    schedule,
    runs,
    python,
  });
  return `#${encodeURIComponent(json)}`;
}

/** Return a copy of untrusted `input` with its formulas in format 2's grammar. @param {any} input */
function migrateFormat1(input) {
  const { problem } = input;
  const schedule = String(input.schedule);
  return {
    ...input,
    problem: problem && { ...problem, formula: migrateFormula(String(problem.formula), false) },
    schedule: Object.hasOwn(SCHEDULES, schedule) ? schedule : migrateFormula(schedule, true),
  };
}

/** @param {string} fragment */
export function decodeState(fragment) {
  let input;
  try {
    input = JSON.parse(decodeURIComponent(fragment.slice(1)));
  } catch {
    throw new Error("it is truncated or malformed. Check that all of it was copied.");
  }
  const format = input?.format;
  if (format > LINK_FORMAT)
    throw new Error(`format ${format} requires a newer version of the book`);
  checkValue([1, LINK_FORMAT].includes(format), `format must be 1 or ${LINK_FORMAT}`, format);
  return validateState(format === 1 ? migrateFormat1(input) : input);
}
