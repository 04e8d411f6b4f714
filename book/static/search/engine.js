// Rank the site's pages for a query, with the index that book/search_index.py builds.
//
// Pagefind returns only the pages that have every word of a query. So each word is looked up alone
// and the scores are added, which ranks partial matches too.
import { createExcerpt } from "./excerpt.js";
import { computeCoverage, parseQuery } from "./query.js";

export const SITE_URL = new URL("../../", import.meta.url);
const MAX_RESULT_COUNT = 20;
const KEYWORD_BOOST = 3; // for a query that a page's title or keyword covers entirely
const HEADING_BOOST = 2; // the same for a section's heading
const RANKING = { metaWeights: { title: 5, keywords: 4, description: 1, identifiers: 0.5 } };

/**
 * @typedef {import("./excerpt.js").PageText & {raw_url: string, meta: Record<string, string>}} Page
 * @typedef {{id: string, score: number, words: number[], data(): Promise<Page>}} Hit
 * @typedef {object} Pagefind
 * @property {(word: string) => Promise<{results: Hit[]}>} search
 * @property {() => Promise<void>} destroy
 * @typedef {{pagefind: Pagefind, vocabulary: string[]}} SearchIndex
 * @typedef {{hit: Hit, score: number, matches: import("./excerpt.js").TermMatch[]}} Candidate
 * @typedef {object} Result
 * @property {string} url
 * @property {string} title
 * @property {string | undefined} section
 * @property {import("./excerpt.js").ExcerptWord[]} excerpt
 */

/** @type {Promise<SearchIndex> | undefined} */
let indexPromise;
let attemptCount = 0;

/** @returns {Promise<SearchIndex>} */
async function loadIndex() {
  const [{ createInstance }, response] = await Promise.all([
    // A browser caches a failed import, so each attempt has its own URL
    import(new URL(`pagefind/pagefind.js?attempt=${attemptCount++}`, SITE_URL).href),
    fetch(new URL("pagefind/vocabulary.json", SITE_URL)),
  ]);
  if (!response.ok) throw new Error(`HTTP ${response.status} for ${response.url}`);
  return { vocabulary: await response.json(), pagefind: createInstance({ ranking: RANKING }) };
}

/**
 * Return the best hit on each page for any of a term's spellings.
 * @param {SearchIndex} index
 * @param {import("./query.js").Term} term
 */
async function findHits({ pagefind, vocabulary }, term) {
  const hitLists = await Promise.all(
    term.spellings.map(async (word) => {
      const { results } = await pagefind.search(word);
      // Pagefind reports a failed download of the word's index chunk as no results
      if (!results.length && /^[a-z]+$/.test(word) && vocabulary.includes(word)) {
        throw new Error(`the index chunk for "${word}" did not load`);
      }
      return results;
    }),
  );
  const hits = hitLists.flat().sort((a, b) => a.score - b.score);
  return [...new Map(hits.map((hit) => [hit.id, hit])).values()];
}

/**
 * Count the consecutive terms that are also consecutive somewhere in the page.
 * @param {import("./excerpt.js").TermMatch[]} matches
 */
const countAdjacentPairs = (matches) =>
  matches.slice(1).filter(({ locations }, index) => {
    const previousLocations = new Set(matches[index].locations);
    // The parts of a compound, such as `heavy-tailed`, have one location
    return locations.some((x) => previousLocations.has(x - 1) || previousLocations.has(x));
  }).length;

/**
 * Add each page's scores, and scale the sum by how many of the terms it has, and how many adjacent.
 * @param {Hit[][]} hitsByTerm
 */
function mergeHits(hitsByTerm) {
  /** @type {Map<string, Candidate>} */
  const candidates = new Map();
  for (const hits of hitsByTerm) {
    for (const hit of hits) {
      const candidate = candidates.get(hit.id) ?? { hit, score: 0, matches: [] };
      candidate.score += hit.score;
      candidate.matches.push({ locations: hit.words, weight: hits.length ** -0.5 });
      candidates.set(hit.id, candidate);
    }
  }
  return [...candidates.values()]
    .map(({ hit, score, matches }) => {
      const factor = (matches.length + countAdjacentPairs(matches)) / hitsByTerm.length;
      return { hit, score: score * factor, matches };
    })
    .sort((a, b) => b.score - a.score);
}

/**
 * Load a candidate's page, and score it again by how much of `query` one of its names covers.
 * @param {Candidate} candidate
 * @param {string} query
 */
async function loadResult({ hit, score, matches }, query) {
  const page = await hit.data();
  const { title, description, keywords = "" } = page.meta;
  const names = [title, ...keywords.split(" | ").filter(Boolean)];
  const coverages = names.map((name) => computeCoverage(name, query));
  const coverage = Math.max(...coverages);
  const headings = page.anchors.filter((anchor) => anchor.element.startsWith("h"));
  const headingCoverage = Math.max(...headings.map(({ text }) => computeCoverage(text, query)));
  const isTitle = coverages[0] === 1;
  const excerpt = isTitle ? null : createExcerpt(page, matches);
  const fragment = excerpt?.heading ? `#${excerpt.heading.id}` : "";
  return {
    url: new URL(`.${page.raw_url}${fragment}`, SITE_URL).href,
    title,
    section: excerpt?.heading?.text,
    excerpt: excerpt?.words ?? [{ text: description, isMatch: false }],
    priority: Number(isTitle) + Number(coverage === 1),
    score: score * (1 + Math.max(KEYWORD_BOOST * coverage, HEADING_BOOST * headingCoverage)),
  };
}

/**
 * @param {SearchIndex} index
 * @param {string} query
 */
async function searchIndex(index, query) {
  const terms = parseQuery(query, index.vocabulary);
  const correctedQuery = terms.map((term) => term.text).join(" ");
  const candidates = mergeHits(await Promise.all(terms.map((term) => findHits(index, term))));
  const results = await Promise.all(
    candidates.slice(0, MAX_RESULT_COUNT).map((x) => loadResult(x, correctedQuery)),
  );
  return {
    results: results.sort((a, b) => b.priority - a.priority || b.score - a.score),
    pageCount: candidates.length,
    correctedQuery: terms.some((term) => term.isCorrected) ? correctedQuery : undefined,
    isPartial: !candidates.some(({ matches }) => matches.length === terms.length),
  };
}

/**
 * Search the site. If a download fails, this rejects, and the next call loads the index again.
 * @param {string} query
 */
export async function searchSite(query) {
  indexPromise ??= loadIndex();
  const usedPromise = indexPromise;
  try {
    return await searchIndex(await usedPromise, query);
  } catch (error) {
    if (indexPromise === usedPromise) {
      indexPromise = undefined;
      usedPromise.then(({ pagefind }) => pagefind.destroy()).catch(console.error);
    }
    throw error;
  }
}
