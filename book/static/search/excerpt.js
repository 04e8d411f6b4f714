// Choose the section and the sentences of a page that best match a query.

const MIN_WORD_COUNT = 14; // a shorter sentence is shown with the next one
const MAX_WORD_COUNT = 45;
const LEADING_WORD_COUNT = 12; // shown before the first match, if a sentence must be cut
const HEADING_WEIGHT = 1.5;
const FRAGMENT_PENALTY = 0.6; // for a table's row, or a sentence whose formula was left out

/**
 * @typedef {{element: string, id: string, text: string, location: number}} Anchor
 * @typedef {{content: string, anchors: Anchor[]}} PageText
 * @typedef {{locations: number[], weight: number}} TermMatch The word indices of one term.
 * @typedef {{start: number, end: number}} WordRange
 * @typedef {WordRange & {heading: Anchor & WordRange, block: Anchor & WordRange}} Sentence
 * @typedef {{text: string, isMatch: boolean}} ExcerptWord
 */

/** @param {string} word */
const endsSentence = (word) =>
  /[.?!][)”]?$/.test(word) && !/^\(?(al|e\.g|i\.e|vs)\.$|\.{3}/.test(word);

/**
 * @param {string[]} words
 * @param {Anchor[]} anchors One for each heading, paragraph and row, starting with the title.
 * @returns {Generator<Sentence>}
 */
function* iterateSentences(words, anchors) {
  const blocks = anchors.map((anchor, index) => ({
    ...anchor,
    start: anchor.location,
    end: anchors[index + 1]?.location ?? words.length,
  }));
  let heading = blocks[0];
  for (const block of blocks) {
    if (block.element.startsWith("h")) {
      // Consecutive terms are synonyms that share one definition
      const isSynonym =
        [heading, block].every((x) => x.element === "h6") && heading.end === block.start;
      heading = isSynonym ? { ...heading, end: block.end } : block;
      continue;
    }
    for (let start = block.start, end = start + 1; end <= block.end; end++) {
      const isLabel = end - start === 1; // such as "Proof." or an exercise's number
      const isBoundary = block.element === "p" && !isLabel && endsSentence(words[end - 1]);
      if (isBoundary || end === block.end) {
        yield { start, end, heading, block };
        start = end;
      }
    }
  }
}

/**
 * @param {WordRange} range
 * @param {TermMatch[]} matches
 */
const sumWeights = ({ start, end }, matches) =>
  matches
    .filter(({ locations }) => locations.some((index) => start <= index && index < end))
    .reduce((sum, { weight }) => sum + weight, 0);

/**
 * Return the best matching sentence and its heading, or null if only the title or metadata match.
 * @param {PageText} page
 * @param {TermMatch[]} matches
 * @returns {{heading: Anchor | null, words: ExcerptWord[]} | null}
 */
export function createExcerpt(page, matches) {
  const words = page.content.split(/\s+/);
  const sentences = [...iterateSentences(words, page.anchors)];
  // A word of the title describes every section, so it selects none
  const titleLength = page.anchors[1]?.location ?? words.length;
  const sectionMatches = matches.filter((match) => match.locations.every((x) => x >= titleLength));
  if (!sectionMatches.some((match) => match.locations.length)) return null;
  const scores = sentences.map((sentence) => {
    const { start, end, heading, block } = sentence;
    const isFragment = block.element !== "p" || words.slice(start, end).join().includes("…");
    const headingScore = HEADING_WEIGHT * sumWeights(heading, sectionMatches);
    return headingScore + (isFragment ? FRAGMENT_PENALTY : 1) * sumWeights(sentence, matches);
  });
  const bestScore = Math.max(0, ...scores);
  if (!bestScore) return null;

  const bestIndex = scores.indexOf(bestScore);
  const [best, next] = sentences.slice(bestIndex, bestIndex + 2);
  const isExtended =
    next?.block === best.block &&
    best.end - best.start < MIN_WORD_COUNT &&
    next.end - best.start <= MAX_WORD_COUNT;
  const locations = new Set(matches.flatMap((match) => match.locations));
  const excerptWords = words
    .slice(best.start, isExtended ? next.end : best.end)
    .map((text, index) => ({ text, isMatch: locations.has(best.start + index) }));
  return {
    heading: best.heading.element === "h1" ? null : best.heading,
    words: truncateWords(excerptWords),
  };
}

/**
 * Keep at most MAX_WORD_COUNT words around the first match, and mark each cut with an ellipsis.
 * @param {ExcerptWord[]} words
 */
function truncateWords(words) {
  const matchIndex = words.findIndex((word) => word.isMatch);
  const start = Math.max(
    0,
    Math.min(matchIndex - LEADING_WORD_COUNT, words.length - MAX_WORD_COUNT),
  );
  const end = start + MAX_WORD_COUNT;
  const ellipsis = { text: "…", isMatch: false };
  return [
    ...(start > 0 ? [ellipsis] : []),
    ...words.slice(start, end),
    ...(end < words.length ? [ellipsis] : []),
  ];
}
