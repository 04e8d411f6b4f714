// Turn a query into the words to look up, and compare it with a page's title and keywords.

export const MAX_QUERY_LENGTH = 200;
const MAX_TERM_COUNT = 12;
const STOP_WORDS = new Set(
  `a about an and are as at be between but by can do does doesn't don't for from how i if in is isn't
  it me my not of on or should that the this to use using versus vs what when which why with won't
  you your`
    .replaceAll("'", "")
    .split(/\s+/),
);

/** @param {string} text */
const splitTokens = (text) =>
  text
    .toLowerCase()
    .replace(/['’]s\b|['’]/g, "")
    .split(/\s+/);

/** @param {string} token */
const splitCompound = (token) => token.match(/[\p{L}\p{N}]+/gu) ?? [];

/**
 * Remove punctuation as Pagefind does, which keeps underscores.
 * @param {string} token
 */
const joinCompound = (token) => token.replace(/[^\p{L}\p{N}_]/gu, "");

/**
 * Remove the stop words, unless there is no other word.
 * @param {string[]} words
 */
function removeStopWords(words) {
  const contentWords = words.filter((word) => !STOP_WORDS.has(word));
  return contentWords.length ? contentWords : words;
}

/** @param {string} word */
const toAmericanSpelling = (word) => word.replace(/(?<=.{3})is(?=e|ing|ation)/, "iz");

/** @param {string} word */
const toBritishSpelling = (word) => word.replace(/(?<=.{3})iz(?=e|ing|ation)/, "is");

/** @param {string} word */
const removeInflection = (word) => word.replace(/(?<=.{4})(?:ing|ed|es|s)$/, "");

/**
 * Count the insertions, deletions, substitutions and transpositions that turn `a` into `b`.
 * @param {string} a
 * @param {string} b
 */
function computeEditDistance(a, b) {
  const distances = [Array.from({ length: b.length + 1 }, (_, j) => j)];
  for (let i = 1; i <= a.length; i++) {
    const [previousRow, row] = [distances[i - 1], [i]];
    for (let j = 1; j <= b.length; j++) {
      const substitution = previousRow[j - 1] + Number(a[i - 1] !== b[j - 1]);
      const isTransposed = i > 1 && j > 1 && a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1];
      const transposition = isTransposed ? distances[i - 2][j - 2] + 1 : Infinity;
      row[j] = Math.min(previousRow[j] + 1, row[j - 1] + 1, substitution, transposition);
    }
    distances.push(row);
  }
  return distances[a.length][b.length];
}

/**
 * Return the nearest word within the edit distance that the length of `word` allows, if any.
 * @param {string} word
 * @param {string[]} vocabulary Most frequent first, which breaks ties.
 */
function correctSpelling(word, vocabulary) {
  const maxDistance = Math.min(2, Math.floor(word.length / 4));
  for (let distance = 1; distance <= maxDistance; distance++) {
    const correction = vocabulary.find(
      (candidate) =>
        Math.abs(candidate.length - word.length) <= distance &&
        computeEditDistance(word, candidate) <= distance,
    );
    if (correction) return correction;
  }
}

/**
 * Return the spellings of `word` that are indexed, as a prefix or with another inflection.
 * @param {string} word
 * @param {string[]} vocabulary
 */
function findSpellings(word, vocabulary) {
  return [...new Set([word, toAmericanSpelling(word), toBritishSpelling(word)])].filter((x) => {
    const stem = removeInflection(x);
    return vocabulary.some((candidate) => candidate.startsWith(stem) || `${candidate}s` === x);
  });
}

/**
 * Shorten an import path such as `torch.optim.Adam` to the indexed name `torch.Adam`, if any.
 * @param {string} token
 * @param {string[]} vocabulary
 */
function shortenImportPath(token, vocabulary) {
  const modules = token.split(".");
  const name = modules.pop();
  const shortNames = modules.map((module) => `${module}.${name}`);
  return shortNames.find((shortName) => vocabulary.includes(joinCompound(shortName))) ?? token;
}

/**
 * @typedef {object} Term
 * @property {string} text The word as it was typed, or its correction.
 * @property {string[]} spellings The words to look up. Empty if no page has the word.
 * @property {boolean} isCorrected
 */

/**
 * Split `query` into terms. A compound such as `keras.Adam` is split only if no page has it.
 * @param {string} query
 * @param {string[]} vocabulary
 * @returns {Term[]}
 */
export function parseQuery(query, vocabulary) {
  const tokens = splitTokens(query.slice(0, MAX_QUERY_LENGTH)).flatMap((typedToken) => {
    const token = shortenImportPath(typedToken, vocabulary);
    const parts = splitCompound(token);
    const isCompound = parts.length > 1 && findSpellings(joinCompound(token), vocabulary).length;
    return isCompound ? [token] : parts;
  });
  return [...new Set(removeStopWords(tokens))].slice(0, MAX_TERM_COUNT).map((text) => {
    const spellings = findSpellings(joinCompound(text), vocabulary);
    const correction = spellings.length ? undefined : correctSpelling(text, vocabulary);
    return correction
      ? { text: correction, spellings: [correction], isCorrected: true }
      : { text, spellings, isCorrected: false };
  });
}

/** @param {string} phrase */
const normalizePhrase = (phrase) =>
  removeStopWords(splitTokens(phrase)).flatMap(splitCompound).map(toAmericanSpelling);

/**
 * Return the fraction of the words of `query` that `phrase` covers, or 0 if it has any other word.
 * @param {string} phrase
 * @param {string} query
 */
export function computeCoverage(phrase, query) {
  const [phraseWords, queryWords] = [phrase, query].map(normalizePhrase);
  if (phraseWords.join("") === queryWords.join("")) return 1; // such as `L-BFGS` and `lbfgs`
  const [phraseStems, queryStems] = [phraseWords, queryWords].map(
    (words) => new Set(words.map((word) => removeInflection(word).replace(/(?<=.{4})e$/, ""))),
  );
  const isContained = [...phraseStems].every((stem) => queryStems.has(stem));
  return isContained ? phraseStems.size / queryStems.size : 0;
}
