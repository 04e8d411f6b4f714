// An entry's file, from serialize_entry in gallery_entries.py. Sentences are HTML.
interface GalleryEntry {
  id: string;
  title: string;
  url: string;
  task: string;
  summary: string;
  sentences: string[];
  colours: string[]; // its own, and an alternative
  planes: Record<string, GalleryPlane | undefined>;
  curves: GalleryCurve[]; // one for each seed
}
interface GalleryPlane {
  x: number[];
  y: number[];
  loss: (number | null)[]; // row-major, from the lowest y; null if not finite
  interpolatedIndices: number[];
  labels: string[];
  trajectory: { x: number[]; y: number[]; loss: number[]; planeLoss: number[] } | null;
  sentences: string[];
}
interface GalleryCurve {
  steps: number[];
  epochs: number[];
  training: number[];
  validation: number[];
  hasDiverged: boolean;
}

// The state that a link stores
interface GalleryView {
  left: string;
  right: string;
  plane: string;
  mode: string;
  scale: string;
  axes: string;
  checkpoint: number; // Infinity for the last
  camera: number[]; // azimuth and elevation in degrees, and distance
}

// What one panel draws
interface GalleryFrame {
  key: string; // changes with `plane`, `limits` or `scale`
  title: string;
  plane: GalleryPlane;
  limits: number[]; // left, right, bottom, top
  scale: import("./loss_scale.js").LossScale;
  checkpoint: number;
  camera: number[];
}

// The part of Plotly that scene_plot.js uses
interface GalleryPlotly {
  react(element: Element, figure: object): Promise<PlotlyElement>;
  relayout(element: Element, update: object): Promise<unknown>;
}
interface PlotlyElement {
  removeAllListeners(name: string): void;
  on(name: string, listener: (event: { points: { x: number; y: number }[] }) => void): void;
}
