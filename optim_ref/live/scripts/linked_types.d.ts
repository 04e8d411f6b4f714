// The state of a linked figure. optim_ref/figures/linked/model.py documents the fields.
type Values = Record<string, number>;

interface NamedFormula {
  text: string;
  slots: [number, string][];
}
interface Axis {
  label: string;
  low: number;
  high: number;
  log: boolean;
}
interface RunSpec {
  name: string;
  options: Values;
  values: Record<string, NamedFormula>;
  loss: NamedFormula;
  start: NamedFormula[];
  noise: NamedFormula;
}
type Measurement = { run: number; steps: number } & (
  | { metric: string; formula: null }
  | { metric: null; formula: NamedFormula }
);
interface ContoursSpec {
  kind: "contours";
  run: number;
}
interface TraceSpec {
  kind: "trace";
  label: string;
  colour: string;
  runs: number[];
  x: NamedFormula;
  y: NamedFormula;
}
interface SweepSpec {
  kind: "sweep";
  label: string;
  colour: string;
  measurement: Measurement;
}
interface MapSpec {
  kind: "map";
  scale: Axis;
  measurement: Measurement;
  colours: string[];
  non_finite_colour: string;
  non_finite_label: string;
}
interface GuideSpec {
  kind: "guide";
  label: string;
  colour: string;
  dashes: number[];
  x: NamedFormula | null;
  y: NamedFormula | null;
}
type LayerSpec = ContoursSpec | TraceSpec | SweepSpec | MapSpec | GuideSpec;
interface ViewSpec {
  title: string;
  axes: Axis[];
  variables: (string | null)[];
  handle: (string | null)[];
  layers: LayerSpec[];
}
interface LinkedState {
  alt: string;
  steps: number;
  seed: number;
  minimum: number[] | null;
  values: Values;
  parameters: Record<string, Axis>;
  presets: Record<string, Record<string, NamedFormula>>;
  runs: RunSpec[];
  rules: Record<string, Rule>;
  views: ViewSpec[];
}
