// Runs a linked figure's compiled rules, and evaluates its formulas and metrics.
import { compileFormula, compileProgram, selectSpecialization } from "./engine.js";

const NOISY_STEP_COST = 8; // relative to a step that draws no random numbers

/** A formula whose variables are literals that `bind` overwrites, so that it compiles once. */
class CompiledNamedFormula {
  /** @param {NamedFormula} formula */
  constructor({ text, slots }) {
    this.slots = slots;
    this.code = compileFormula(text);
    this.constants = Float64Array.from(this.code.constants);
    /** @typedef {[x: number, y: number, constants: Float64Array]} Arguments */
    /** @type {[(...args: Arguments) => number, (...args: Arguments) => number[]]} */
    const [height, gradient] = new Function(`${this.code.source}\nreturn [height, gradient];`)();
    this.evaluate = (x = 0, y = 0) => height(x, y, this.constants);
    this.differentiate = (x = 0, y = 0) => gradient(x, y, this.constants);
  }

  /** @param {Values} values */
  bind(values) {
    for (const [index, name] of this.slots) this.constants[index] = values[name];
    return this;
  }
}

/** @type {WeakMap<NamedFormula, CompiledNamedFormula>} */
const compiledFormulas = new WeakMap();

/**
 * Return `formula` with `values` for its variables, until the next call for the same formula.
 * @param {NamedFormula} formula @param {Values} values
 */
export function bindFormula(formula, values) {
  let compiled = compiledFormulas.get(formula);
  if (!compiled) {
    compiled = new CompiledNamedFormula(formula);
    compiledFormulas.set(formula, compiled);
  }
  return compiled.bind(values);
}

/**
 * Return `values`, overridden by the result of each of `formulas`.
 * @param {Values} values @param {Record<string, NamedFormula>} formulas
 */
export function applyFormulas(values, formulas) {
  const result = { ...values };
  for (const name in formulas) result[name] = bindFormula(formulas[name], values).evaluate();
  return result;
}

/**
 * The variables that have a value at each step. `path` holds x and y alternately.
 * @type {Map<string, (step: number, path: Float64Array, loss: CompiledNamedFormula) => number>}
 */
const STEP_VARIABLES = new Map([
  ["t", (step) => step],
  ["x", (step, path) => path[2 * step]],
  ["y", (step, path) => path[2 * step + 1]],
  ["dx", (step, path) => (step ? path[2 * step] - path[2 * step - 2] : NaN)],
  ["dy", (step, path) => (step ? path[2 * step + 1] - path[2 * step - 1] : NaN)],
  ["gx", (step, path, loss) => computePreviousGradient(step, path, loss)[0]],
  ["gy", (step, path, loss) => computePreviousGradient(step, path, loss)[1]],
  ["loss", (step, path, loss) => loss.evaluate(path[2 * step], path[2 * step + 1])],
]);

/** @param {number} step @param {Float64Array} path @param {CompiledNamedFormula} loss */
function computePreviousGradient(step, path, loss) {
  return step ? loss.differentiate(path[2 * step - 2], path[2 * step - 1]) : [NaN, NaN];
}

/** @param {number} steps */
function allocateBuffers(steps) {
  return {
    path: new Float64Array(2 * steps + 2),
    factors: new Float64Array(steps).fill(1), // the constant schedule
    squaredDistances: new Float64Array(steps + 1),
  };
}

export class RunSimulator {
  /** @type {ReturnType<typeof compileProgram>[]} */
  #programs = [];
  /** @type {Record<number, ReturnType<typeof allocateBuffers>>} by step count */
  #buffers = {};

  /** @param {LinkedState} state @param {RunSpec} spec @param {Rule} rule */
  constructor(state, spec, rule) {
    this.state = state;
    this.spec = spec;
    this.rule = rule;
  }

  /** Return the loss at the figure's `values`. @param {Values} values */
  bindLoss(values) {
    return bindFormula(this.spec.loss, applyFormulas(values, this.spec.values));
  }

  /** Return the work of `steps` steps, in noiseless steps. @param {Values} values */
  estimateCost(values, steps = 1) {
    const noise = bindFormula(this.spec.noise, applyFormulas(values, this.spec.values)).evaluate();
    return steps * (noise ? NOISY_STEP_COST : 1);
  }

  /**
   * Return the iterates, in a buffer that the next run of `steps` steps overwrites.
   * @param {Values} values @param {number} steps
   */
  computePath(values, steps) {
    const { spec, rule } = this;
    const scope = applyFormulas(values, spec.values);
    const options = rule.options.map(({ name }) => scope[name] ?? spec.options[name]);
    const loss = bindFormula(spec.loss, scope);
    const { programIndex } = selectSpecialization(rule, 2, options);
    this.#programs[programIndex] ??= compileProgram(loss.code, rule.programs[programIndex]);
    this.#buffers[steps] ??= allocateBuffers(steps);
    const { path, factors } = this.#buffers[steps];
    for (const axis of [0, 1]) path[axis] = bindFormula(spec.start[axis], scope).evaluate();
    const noise = bindFormula(spec.noise, scope).evaluate();
    const run = this.#programs[programIndex];
    run(path, options, loss.constants, noise, this.state.seed, factors, -1);
    return path;
  }

  /**
   * Return `formula` at each step of `path`.
   * @param {NamedFormula} formula @param {Values} values @param {Float64Array} path
   */
  evaluateSteps(formula, values, path) {
    const loss = this.bindLoss(values);
    const compiled = bindFormula(formula, applyFormulas(values, this.spec.values));
    const stepSlots = formula.slots.flatMap(([index, name]) => {
      const getValue = STEP_VARIABLES.get(name);
      return getValue ? [{ index, getValue }] : [];
    });
    const results = new Float64Array(path.length / 2);
    for (let step = 0; step < results.length; step++) {
      for (const { index, getValue } of stepSlots)
        compiled.constants[index] = getValue(step, path, loss);
      results[step] = compiled.evaluate();
    }
    return results;
  }

  /** @param {Measurement} measurement @param {Values} values */
  measure({ metric, formula, steps }, values) {
    const path = this.computePath(values, steps);
    if (formula) return averageSecondHalf(this.evaluateSteps(formula, values, path));
    const [minimumX, minimumY] = this.state.minimum ?? [];
    const { squaredDistances } = this.#buffers[steps];
    for (let step = 0; step <= steps; step++) {
      const x = path[2 * step] - minimumX;
      const y = path[2 * step + 1] - minimumY;
      squaredDistances[step] = x * x + y * y;
    }
    return METRICS[metric](squaredDistances, computeDistanceFloor(minimumX, minimumY));
  }
}
