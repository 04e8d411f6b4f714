// Declarations for the module that bundle.py generates from the Python package.
export const DIVERGENCE_THRESHOLD: number;
export const MAX_STEPS: number;
export const MAX_RUNS: number;
export const PRELUDE: string;
export const STYLESHEET: string;
export const PALETTE: string[];
export const CONTOUR_BAND_COLOURS: string[];
export const CONTOUR_LINE_COLOUR: string;
export const CATALOGUE: Record<string, { title: string; colour: string }>;
export const PROBLEMS: Record<string, Problem>;
export const SCHEDULES: Record<string, string>;
export function migrateFormula(text: string, isSchedule: boolean): string;
export function parseFormula(text: string): [number[], Record<string, string[]>];
export function validateSchedule(text: string): void;
