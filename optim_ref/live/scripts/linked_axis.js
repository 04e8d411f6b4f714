// Conversions between a value and its position on an axis.

/** Return `value` in the units in which `axis` is linear. @param {Axis} axis @param {number} value */
export function scaleValue(axis, value) {
  return axis.log ? Math.log10(Math.max(value, 0)) : value;
}

/** Return the position of `value`: 0 at `low`, 1 at `high`. @param {Axis} axis @param {number} value */
export function computeFraction(axis, value) {
  const low = scaleValue(axis, axis.low);
  return (scaleValue(axis, value) - low) / (scaleValue(axis, axis.high) - low);
}

/** The inverse of `computeFraction`. @param {Axis} axis @param {number} fraction */
export function interpolateAxis({ low, high, log }, fraction) {
  return log ? low * (high / low) ** fraction : low + (high - low) * fraction;
}

/** @param {number} value @param {number} low @param {number} high */
export function clampValue(value, low, high) {
  return Math.min(high, Math.max(low, value));
}

/**
 * Return the value at `fraction`, within the axis and rounded to about three digits.
 * @param {Axis} axis @param {number} fraction
 */
export function pickValue(axis, fraction) {
  const { low, high, log } = axis;
  const value = interpolateAxis(axis, fraction);
  const unit = 10 ** Math.floor(Math.log10(log ? value / 100 : (high - low) / 200));
  return clampValue(Number((Math.round(value / unit) * unit).toPrecision(12)), low, high);
}
