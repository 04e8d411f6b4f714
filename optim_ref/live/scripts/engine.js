// Runs a rule's generated JavaScript on a formula. Nothing here depends on a specific algorithm.
import { formatNumber, getErrorMessage } from "./dom.js";
import {
  DIVERGENCE_THRESHOLD,
  PRELUDE,
  parseFormula,
  SCHEDULES,
  validateSchedule,
} from "./generated.js";

const MAX_ITERATIONS = 5e6; // over all loops of one run, so that no rule can hang the page
const MAX_CACHE_SIZE = 200;
export const LEARNING_RATE_GRID = Array.from({ length: 31 }, (_, i) =>
  Number((10 ** (i / 5 - 5)).toPrecision(2)),
);

/** @type {Map<string, any>} */
const cache = new Map();

/** @template T @param {string} key @param {() => T} compute @returns {T} */
function getOrCompute(key, compute) {
  if (cache.size > MAX_CACHE_SIZE) cache.clear();
  if (!cache.has(key)) cache.set(key, compute());
  return cache.get(key);
}

/**
 * Compile the code that the parser generates, which contains no substring of `text`.
 * @param {string} text @returns {CompiledFormula}
 */
export function compileFormula(text) {
  return getOrCompute(`formula ${text}`, () => {
    const [constants, linesByFunction] = parseFormula(text);
    const functions = Object.entries(linesByFunction).map(([name, lines]) => {
      const result = name === "height" ? lines.at(-1) : `[${lines.at(-1)}]`;
      const body = lines.slice(0, -1).map((line) => `const ${line};`);
      return `function ${name}(x, y, c) {${body.join("")} return ${result}; }`;
    });
    const source = PRELUDE + functions.join("\n");
    const evaluate = new Function("c", `${source} return (x, y) => height(x, y, c);`)(constants);
    return { constants, source, evaluate };
  });
}

/** Return the learning rate's multiplier at the midpoint of each step. @param {State} state */
export function computeScheduleFactors({ schedule, steps }) {
  return getOrCompute(`schedule ${steps} ${schedule}`, () => {
    const text = Object.hasOwn(SCHEDULES, schedule) ? SCHEDULES[schedule] : schedule;
    validateSchedule(text);
    const { evaluate } = compileFormula(text);
    const factors = Float64Array.from({ length: steps }, (_, i) => evaluate((i + 0.5) / steps, 0));
    const invalidFactor = factors.find((factor) => !(factor >= 0 && factor < Infinity));
    if (invalidFactor === undefined) return factors;
    const actual = formatNumber(invalidFactor);
    throw new Error(`schedule must be finite and non-negative for x in [0, 1], got ${actual}`);
  });
}

/** @param {OptionSpec} option @param {number} value */
export function isValidValue({ type, bounds: [low, high], interval }, value) {
  return (
    Number.isFinite(value) &&
    (type === "float" || Number.isInteger(value)) &&
    (type !== "bool" || value === 0 || value === 1) &&
    (low === null || value > low || (value === low && interval.startsWith("["))) &&
    (high === null || value < high || (value === high && interval.endsWith("]")))
  );
}

/** @type {Arithmetic} */
const NATIVE_ARITHMETIC = { name: "native", math: Math, computeFactors: computeScheduleFactors };

let iterationCount = 0;
/** @type {TraceRecord[]} */
let traceRecords = [];

/** The generated code calls this in each loop iteration. */
function countIteration() {
  if (++iterationCount > MAX_ITERATIONS)
    throw new Error(`exceeded the limit of ${MAX_ITERATIONS.toLocaleString("en")} loop iterations`);
}

/**
 * The generated code calls this after each statement of the traced step.
 * @param {number} lineNumber @param {number} columnCount @param {number[]} values
 */
function recordValues(lineNumber, columnCount, ...values) {
  traceRecords.push({ lineNumber, columnCount, values: values.map(Number) });
}

/** @param {Rule} rule @param {Record<string, number>} options */
function getOptionValues(rule, options) {
  return rule.options.map((option) => options[option.name] ?? option.default);
}

/**
 * Evaluate a generated expression in the options of `rule` and the schedule's `factor`.
 * @param {Rule} rule @param {string} expression @param {number[]} optionValues
 */
function evaluateOptionExpression(rule, expression, optionValues, factor = 1) {
  const names = ["factor", ...rule.options.map(({ name }) => `o_${name}`)];
  const source = `(${names}) => ${expression}`;
  const evaluate = getOrCompute(source, () => new Function(`${PRELUDE}\nreturn ${source};`)());
  return evaluate(factor, ...optionValues);
}

/** @param {Rule} rule @param {number} parameterCount @param {number[]} optionValues */
function findSpecialization(rule, parameterCount, optionValues) {
  return rule.specializations[parameterCount].find(({ condition }) =>
    evaluateOptionExpression(rule, condition, optionValues),
  );
}

/**
 * Return the listing's inputs with their values, where the schedule has the given `factor`.
 * @param {State} state @param {Rule} rule @param {Record<string, number>} options
 */
export function evaluateInputs({ problem }, rule, options, factor = 1) {
  const optionValues = getOptionValues(rule, options);
  const specialization = findSpecialization(rule, problem.start.length, optionValues);
  return (rule.inputs?.[specialization?.programIndex ?? -1] ?? []).map((input) => ({
    ...input,
    value: Number(evaluateOptionExpression(rule, input.javascript, optionValues, factor)),
  }));
}

/** @param {Rule} rule @param {number} parameterCount @param {number[]} optionValues */
export function selectSpecialization(rule, parameterCount, optionValues) {
  const specialization = findSpecialization(rule, parameterCount, optionValues);
  if (!specialization) throw new Error("this combination of options is supported only in Python");
  if (specialization.error) throw new Error(specialization.error);
  return specialization;
}

/**
 * Compile one of a rule's programs on a formula. Each call of the result has its own iteration limit.
 * @param {CompiledFormula} formula @param {string} program @param {Arithmetic} arithmetic
 * @returns {(...args: unknown[]) => void} `run`, from `build_run_function` in scalar_driver.py
 */
export function compileProgram(formula, program, arithmetic = NATIVE_ARITHMETIC) {
  const source = `${formula.source}\n${program}\nreturn run;`;
  const compile = () =>
    new Function("countIteration", "recordValues", "Math", source)(
      countIteration,
      recordValues,
      arithmetic.math,
    );
  const run = getOrCompute(arithmetic.name + source, compile);
  return (...args) => {
    iterationCount = 0;
    run(...args);
  };
}

/**
 * Evaluate the loss, summed over columns, at each step of `path` until the run diverges.
 * @param {CompiledFormula} formula @param {Float64Array} path @param {number} parameterCount
 */
function computeLosses(formula, path, parameterCount) {
  const loss = new Float64Array(path.length / parameterCount);
  const columnCount = parameterCount / 2;
  let [lastStep, isUndefined] = [0, false];
  for (let step = 0; step < loss.length; step++) {
    let isBounded = true;
    for (let i = parameterCount * step; i < parameterCount * step + columnCount; i++) {
      const x = path[i];
      const y = path[i + columnCount];
      loss[step] += formula.evaluate(x, y);
      isBounded &&= Math.abs(x) <= DIVERGENCE_THRESHOLD && Math.abs(y) <= DIVERGENCE_THRESHOLD;
    }
    isUndefined = isBounded && Number.isNaN(loss[step]);
    if (!isBounded || !Number.isFinite(loss[step])) break;
    lastStep = step;
  }
  return { loss, lastStep, isUndefined };
}

/** @param {string} message @returns {Result} */
export function createErrorResult(message) {
  const empty = new Float64Array();
  const losses = { loss: empty, lastStep: 0, isUndefined: false };
  return { ...losses, path: empty, listing: [], traceRecords: [], error: message };
}

/**
 * Run `rule` on the problem of `state`.
 * @param {State} state @param {Rule} rule @param {Record<string, number>} options
 * @param {number} tracedStep the step whose values are recorded in `traceRecords`; 0 is initialization
 * @param {Arithmetic} arithmetic
 * @returns {Result}
 */
export function simulate(state, rule, options, tracedStep = -1, arithmetic = NATIVE_ARITHMETIC) {
  const { problem, steps, seed } = state;
  const parameterCount = problem.start.length;
  const formula = compileFormula(problem.formula);
  const optionValues = getOptionValues(rule, options);
  const path = new Float64Array(parameterCount * (steps + 1));
  path.set(problem.start);
  traceRecords = [];
  try {
    const { programIndex, listingIndex } = selectSpecialization(rule, parameterCount, optionValues);
    const run = compileProgram(formula, rule.programs[programIndex], arithmetic);
    const factors = arithmetic.computeFactors(state);
    run(path, optionValues, formula.constants, problem.noise, seed, factors, tracedStep);
    const losses = computeLosses(formula, path, parameterCount);
    return { ...losses, path, traceRecords, listing: rule.listings[listingIndex] };
  } catch (error) {
    return createErrorResult(getErrorMessage(error));
  }
}

/** @param {Result} result @param {number} step */
export function formatRunStatus({ error, lastStep, isUndefined, loss }, step) {
  if (error !== undefined) return error;
  if (!Number.isFinite(loss[0])) return "loss undefined at the start";
  if (step <= lastStep) return `loss ${formatNumber(loss[step])}`;
  return `${isUndefined ? "loss undefined" : "diverged"} at step ${lastStep + 1}`;
}

/**
 * Return the value in LEARNING_RATE_GRID with the lowest mean loss over the last 10% of the steps,
 * or NaN if every run fails or the rule has no learning rate.
 * @param {State} state @param {Rule} rule @param {Record<string, number>} options
 */
export function tuneLearningRate(state, rule, options) {
  const option = rule.options.find(({ name }) => name === rule.learningRateName);
  if (!option) return NaN;
  const seeds = state.problem.noise ? [0, 1, 2] : [0];
  let [bestRate, bestLoss] = [NaN, Infinity];
  for (const rate of LEARNING_RATE_GRID.filter((value) => isValidValue(option, value))) {
    const trialOptions = { ...options, [option.name]: rate };
    let totalLoss = 0;
    for (const seed of seeds) {
      const { loss, lastStep } = simulate({ ...state, seed }, rule, trialOptions);
      const tail = loss.subarray(Math.ceil(0.9 * state.steps));
      totalLoss += lastStep < state.steps ? Infinity : tail.reduce((sum, value) => sum + value);
    }
    if (totalLoss < bestLoss) [bestRate, bestLoss] = [rate, totalLoss];
  }
  return bestRate;
}
