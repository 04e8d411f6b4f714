// Exports a figure as a Python program or as an image.
import { PIXEL_RATIO } from "./chart.js";
import { createElement } from "./dom.js";
import { formatRunStatus } from "./engine.js";
import { findSeparationStep } from "./sensitivity.js";

/** Return the `optim_ref.get` call that constructs `run`. @param {Run} run @param {Rule} rule */
function formatGetCall(run, rule) {
  // A variable already holds its inner optimizer, which may not be in the catalogue
  const templates = rule.arguments.filter((x) => !(rule.variableName && x.startsWith("inner=")));
  const keywordArguments = templates.map((template) =>
    template.replace(/\{(\w+)\}/g, (_, optionName) => {
      const option = rule.options.find(({ name }) => name === optionName);
      const value = run.options[optionName] ?? option?.default;
      return option?.type === "bool" ? ["False", "True"][value] : String(value);
    }),
  );
  const algorithm = rule.variableName ?? JSON.stringify(run.name);
  return `optim_ref.get(${[algorithm, ...keywordArguments].join(", ")})`;
}

/** Return a Python comment. `text` may come from a link, so it stays on one line. @param {string} text */
function formatComment(text) {
  return `# ${text.replace(/[\s\p{C}]+/gu, " ")}`;
}

/**
 * Return the program's lines for one run: any `definitions`, and its `entries` in the list.
 * @param {import("./figure.js").LiveFigure} figure @param {number} index
 */
function exportRun({ state, rules, results }, index) {
  const [run, result] = [state.runs[index], results[index]];
  const rule = rules.get(run.name);
  if (!rule || result.error !== undefined)
    return { definitions: [], entries: [formatComment(`Omitted ${run.label}: ${result.error}`)] };
  const step = findSeparationStep(state, rule, run.options, result);
  const warning = [
    `The run ${run.label} amplifies rounding errors, which differ between platforms.`,
    `Its path matches the playground's to about 1e-6 before step ${step}, and may differ from there.`,
  ];
  const comments = step === undefined ? [] : warning.map(formatComment);
  const call = formatGetCall(run, rule);
  if (!rule.variableName) return { definitions: [], entries: [...comments, `${call},`] };
  // Bind it at once, since a later source may define the same name
  const variable = `algorithm_${index + 1}`;
  const definitions = [rule.source, "", `${variable} = ${call}`, ""];
  return { definitions, entries: [...comments, `${variable},`] };
}

/** Return a program that computes the figure's paths. @param {import("./figure.js").LiveFigure} figure */
export function generatePython(figure) {
  const { problem, steps, seed, schedule, runs } = figure.state;
  const [a, b, c, d] = problem.start;
  const start = problem.start.length === 2 ? `(${a}, ${b})` : `((${a}, ${b}), (${c}, ${d}))`;
  const quote = JSON.stringify;
  const exportedRuns = runs.map((_, index) => exportRun(figure, index));
  return [
    "import optim_ref",
    "from optim_ref.sweeps.problems import Problem",
    "",
    ...exportedRuns.flatMap(({ definitions }) => definitions),
    `problem = Problem(${quote(problem.formula)}, start=${start}, noise=${problem.noise})`,
    "algorithms = [",
    ...exportedRuns.flatMap(({ entries }) => entries.map((entry) => `    ${entry}`)),
    "]",
    "paths = [",
    `    algorithm.trajectory(problem, steps=${steps}, seed=${seed}, schedule=${quote(schedule)})`,
    "    for algorithm in algorithms",
    "]",
    "",
  ].join("\n");
}

/**
 * Return a canvas with both charts side by side, above a legend.
 * @param {import("./figure.js").LiveFigure} figure
 */
export function renderImage({ contourView, lossView, state, rules, results, currentStep }) {
  const [leftCanvas, rightCanvas] = [contourView.chart.canvas, lossView.chart.canvas];
  const legendTop = Math.max(leftCanvas.height, rightCanvas.height);
  const lineHeight = 20 * PIXEL_RATIO;
  const canvas = createElement("canvas", {
    width: leftCanvas.width + rightCanvas.width,
    height: legendTop + lineHeight * (state.runs.length + 1.5),
  });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.font = `${13 * PIXEL_RATIO}px system-ui, sans-serif`;
  context.fillStyle = "white";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(leftCanvas, 0, 0);
  context.drawImage(rightCanvas, leftCanvas.width, 0);
  const runEntries = state.runs.map(({ name, label, colour, options }, index) => {
    const rateName = rules.get(name)?.learningRateName;
    const rateText = rateName ? `, ${rateName} ${options[rateName]}` : "";
    return [colour, `● ${label}${rateText}: ${formatRunStatus(results[index], currentStep)}`];
  });
  const legend = [["black", `f(x, y) = ${state.problem.formula}`], ...runEntries];
  for (const [index, [colour, text]] of legend.entries()) {
    context.fillStyle = colour;
    const y = legendTop + lineHeight * (index + 1);
    context.fillText(text, 2.5 * lineHeight, y, canvas.width - 3 * lineHeight);
  }
  return canvas;
}
