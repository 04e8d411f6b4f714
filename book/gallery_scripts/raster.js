// Interpolate a plane's grid of losses, and render it as an image with contour lines.

const CONTOUR_COUNT = 18;

/**
 * Resample each row of `values` by a Catmull-Rom spline, which passes through every value, and
 * return the transpose. The first and last samples are at the ends of a row.
 * @param {Float32Array} values @param {number} rowLength @param {number} sampleCount
 */
function resampleAndTranspose(values, rowLength, sampleCount) {
  const rowCount = values.length / rowLength;
  const samples = new Float32Array(sampleCount * rowCount);
  for (let sample = 0; sample < sampleCount; sample++) {
    const position = (sample * (rowLength - 1)) / (sampleCount - 1);
    const column = Math.min(Math.floor(position), rowLength - 2);
    const t = position - column;
    for (let row = 0, i = column; row < rowCount; row++, i += rowLength) {
      const start = values[i];
      const change = values[i + 1] - start;
      const startSlope = column > 0 ? (values[i + 1] - values[i - 1]) / 2 : change;
      const endSlope = column < rowLength - 2 ? (values[i + 2] - start) / 2 : change;
      const bend = (1 - t) * (startSlope - change) - t * (endSlope - change);
      samples[sample * rowCount + row] = start + t * (change + (1 - t) * bend);
    }
  }
  return samples;
}

/**
 * Return the normalized loss on a finer grid, in row-major order from the lowest y.
 * @param {GalleryFrame} frame @param {number} width @param {number} height
 */
export function interpolateHeights({ plane, scale }, width, height) {
  const heights = Float32Array.from(plane.loss, (loss) => scale.normalize(loss));
  const columns = resampleAndTranspose(heights, plane.x.length, width);
  return resampleAndTranspose(columns, plane.y.length, height);
}

/**
 * Render the plane, with the highest y at the top. It is transparent where a loss is not finite.
 * @param {GalleryFrame} frame @param {number} width @param {number} height
 */
export function renderPlane(frame, width, height) {
  const heights = interpolateHeights(frame, width, height);
  const colours = frame.scale.colours.map((hex) => Number.parseInt(hex.slice(1), 16));
  const image = new ImageData(width, height);
  const { data } = image;
  for (let row = 0, i = 0; row < height; row++) {
    const rowOffset = row ? -width : width;
    let offset = 4 * (height - 1 - row) * width;
    for (let column = 0; column < width; column++, i++, offset += 4) {
      const value = heights[i];
      if (Number.isNaN(value)) continue;
      const colour = colours[Math.round(Math.min(1, Math.max(0, value)) * (colours.length - 1))];
      // The distance to the nearest contour, in pixels, antialiases its line
      const [dx, dy] = [heights[column ? i - 1 : i + 1] - value, heights[i + rowOffset] - value];
      const level = Math.round(value * CONTOUR_COUNT) / CONTOUR_COUNT;
      const distance = Math.abs(value - level) / Math.sqrt(dx * dx + dy * dy);
      const brightness = distance < 1.2 ? 0.7 + 0.25 * distance : 1;
      data[offset] = brightness * (colour >> 16);
      data[offset + 1] = brightness * ((colour >> 8) & 255);
      data[offset + 2] = brightness * (colour & 255);
      data[offset + 3] = 255;
    }
  }
  return image;
}
