// The names that linked_bundle.py defines before the modules, mostly from metrics.py.
declare const LINKED_STYLESHEET: string;
declare const METRICS: Record<string, (squaredDistances: Float64Array, floor: number) => number>;
declare function averageSecondHalf(values: Float64Array): number;
declare function computeDistanceFloor(minimumX: number, minimumY: number): number;
