// The figure state, from bundle.py. Playground links store these keys.
interface Problem {
  formula: string;
  start: number[]; // x and y, or a 2×2 matrix in row-major order
  window: number[]; // left, right, bottom, top
  minima: number[][];
  noise: number;
}
interface Run {
  name: string;
  label: string;
  colour: string;
  options: Record<string, number>;
}
interface State {
  problem: Problem;
  steps: number;
  seed: number;
  schedule: string;
  runs: Run[];
  python?: string;
  rules?: Record<string, Rule>;
}

// The rule description, from description.py
interface OptionSpec {
  name: string;
  default: number;
  type: "float" | "int" | "bool";
  bounds: (number | null)[]; // null where unbounded
  interval: string; // such as "[0, 1)"
  description: string;
}
interface ListingRow {
  tex: string;
  text: string;
  depth: number;
  comment: string;
  lineNumbers: number[];
  isCondition: boolean;
}
interface ListingInput {
  name: string; // in the rule, which a dialect's options can differ from
  tex: string; // its symbol
  text: string;
  python: string; // its value, as an expression in the options
  javascript: string; // the same, times the schedule's `factor` if `isScheduled`
  isScheduled: boolean;
}
interface Specialization {
  condition: string; // a JavaScript expression in the options
  error?: string; // if present, the indices are absent
  programIndex: number;
  listingIndex: number;
}
interface Rule {
  name: string;
  title: string;
  defect: string;
  learningRateName: string | null;
  options: OptionSpec[];
  arguments: string[];
  specializations: Record<number, Specialization[]>; // by parameter count
  programs: string[];
  listings: ListingRow[][];
  inputs?: ListingInput[][]; // by programIndex
  source?: string;
  variableName?: string;
}

// The result of editor.py: a rule, or an error
interface CompileResponse {
  rule?: Rule;
  error?: string;
  line?: number;
}

// What engine.js computes
interface CompiledFormula {
  constants: number[];
  source: string;
  evaluate(x: number, y: number): number;
}
interface Arithmetic {
  name: string;
  math: Math; // what generated code sees as `Math`
  computeFactors(state: State): Float64Array;
}
interface TraceRecord {
  lineNumber: number;
  columnCount: number;
  values: number[];
}
interface Result {
  path: Float64Array;
  loss: Float64Array;
  lastStep: number; // the last step before divergence, or the final step
  isUndefined: boolean; // whether it then reached a point where the loss is undefined
  listing: ListingRow[];
  traceRecords: TraceRecord[];
  error?: string; // the error message, if the run failed
}

// Libraries that are loaded on demand
interface Window {
  katex?: { render(tex: string, element: Element): void };
  Plotly?: {
    newPlot(element: Element, figure: object): Promise<unknown>;
    purge(element: Element): void;
  };
}
