// The caption of a comparison, from the entries' own sentences.
import { createElement } from "../../optim_ref/live/scripts/dom.js";

/** @param {string[]} sentences HTML that the site's build generated */
function createParagraph(sentences) {
  return createElement("p", { innerHTML: sentences.join(" ") });
}

/**
 * Return what the entries share about their training, what is specific to each, and what they
 * share about the plane.
 * @param {GalleryEntry[]} entries @param {string} planeName
 */
export function createCaption(entries, planeName) {
  const trainingLists = entries.map((entry) => entry.sentences);
  const planeLists = entries.map((entry) => entry.planes[planeName]?.sentences ?? []);
  const [sharedTraining, sharedPlane] = [trainingLists, planeLists].map(
    (lists) => lists[0]?.filter((sentence) => lists.every((list) => list.includes(sentence))) ?? [],
  );
  const sharedSentences = [...sharedTraining, ...sharedPlane];
  const columns = entries.map(({ title, url }, index) => {
    const sentences = [...trainingLists[index], ...planeLists[index]];
    const paragraph = createParagraph(sentences.filter((x) => !sharedSentences.includes(x)));
    paragraph.append(" ", createElement("a", { href: url }, `Read about ${title}`), ".");
    return paragraph;
  });
  return [
    createParagraph(sharedTraining),
    createElement("div", { className: "columns" }, ...columns),
    createParagraph(sharedPlane),
  ];
}
