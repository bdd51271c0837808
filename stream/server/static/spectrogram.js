// A mel spectrogram on fixed scales of frequency and level, so that the sounds of a sample can be compared by eye.

const [COLUMNS, BANDS] = [900, 128];
const WINDOW_SECONDS = 0.025;
const TOP_HERTZ = 12000;
const [FLOOR_DB, TOP_DB] = [-95, -14];
const COLOURS = [[8, 10, 24], [38, 28, 92], [122, 38, 124], [208, 72, 90], [248, 152, 74], [252, 244, 190]];

const toMel = (hertz) => Math.log1p(hertz / 700);
const hertzAt = (share) => 700 * Math.expm1(share * toMel(TOP_HERTZ));

// The server sends mono 16-bit PCM with the plain 44-byte header.
export function readWav(bytes) {
  return { rate: new DataView(bytes).getUint32(24, true), samples: new Int16Array(bytes, 44) };
}

// Gives the frequency axis, as labels with their heights from 0 to 1.
export function drawSpectrogram(canvas, { rate, samples }) {
  const span = Math.max(Math.round(WINDOW_SECONDS * rate), 2);
  const size = 2 ** Math.ceil(Math.log2(span) + 1);
  const hann = Float32Array.from({ length: span }, (_, n) => (1 - Math.cos((2 * Math.PI * n) / span)) / 2);
  const edges = Array.from({ length: BANDS + 1 }, (_, band) => Math.round((hertzAt(band / BANDS) / rate) * size));
  const [real, imaginary] = [new Float32Array(size), new Float32Array(size)];
  const transform = fourier(size);
  const image = new ImageData(COLUMNS, BANDS);
  for (let column = 0; column < COLUMNS; column++) {
    const start = Math.round(((column + 0.5) / COLUMNS) * samples.length - span / 2);
    real.fill(0);
    imaginary.fill(0);
    for (let n = 0; n < span; n++) real[n] = ((samples[start + n] ?? 0) * hann[n]) / (8192 * span);
    transform(real, imaginary);
    for (let band = 0; band < BANDS; band++) {
      let power = 0;
      const stop = Math.min(Math.max(edges[band + 1], edges[band] + 1), size / 2);
      for (let bin = edges[band]; bin < stop; bin++) power = Math.max(power, real[bin] ** 2 + imaginary[bin] ** 2);
      const level = (10 * Math.log10(power) - FLOOR_DB) / (TOP_DB - FLOOR_DB);
      paint(image.data, 4 * ((BANDS - 1 - band) * COLUMNS + column), level);
    }
  }
  Object.assign(canvas, { width: COLUMNS, height: BANDS }).getContext("2d").putImageData(image, 0, 0);
  return [1, 3, 8].map((kilohertz) => [`${kilohertz} kHz`, toMel(1000 * kilohertz) / toMel(TOP_HERTZ)]);
}

function paint(pixels, at, level) {
  const place = Math.min(Math.max(level, 0), 0.999) * (COLOURS.length - 1);
  const [low, high] = [COLOURS[Math.floor(place)], COLOURS[Math.floor(place) + 1]];
  for (let part = 0; part < 3; part++) pixels[at + part] = low[part] + (high[part] - low[part]) * (place % 1);
  pixels[at + 3] = 255;
}

// A transform in place, by decimation in frequency, for a size that is a power of two.
function fourier(size) {
  const turns = (wave) => Float32Array.from({ length: size / 2 }, (_, n) => wave((-2 * Math.PI * n) / size));
  const [cosines, sines] = [turns(Math.cos), turns(Math.sin)];
  const mirror = new Uint32Array(size);
  for (let n = 1; n < size; n++) mirror[n] = (mirror[n >> 1] >> 1) | ((n & 1) * (size >> 1));
  return (real, imaginary) => {
    for (let half = size / 2, stride = 1; half >= 1; half /= 2, stride *= 2) {
      for (let block = 0; block < size; block += 2 * half) {
        for (let a = block, b = block + half, turn = 0; a < block + half; a++, b++, turn += stride) {
          const x = real[a] - real[b];
          const y = imaginary[a] - imaginary[b];
          real[a] += real[b];
          imaginary[a] += imaginary[b];
          real[b] = x * cosines[turn] - y * sines[turn];
          imaginary[b] = x * sines[turn] + y * cosines[turn];
        }
      }
    }
    for (const values of [real, imaginary]) {
      for (let n = 0; n < size; n++) if (n < mirror[n]) [values[n], values[mirror[n]]] = [values[mirror[n]], values[n]];
    }
  };
}
