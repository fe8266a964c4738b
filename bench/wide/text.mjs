// Text that is the same in every run, with a few common words and many rare ones, as prose has.

const COMMON = 'the of and to a in is for customer order refund delivery account days policy within return invoice'.split(' ');
const SYLLABLES = 'ba de fi go hu ka le mi no pu ra se ti vo wu za bre cli dro sta'.split(' ');
const RARE = SYLLABLES.flatMap((a) => SYLLABLES.flatMap((b) => SYLLABLES.map((c) => a + b + c)));
const WORDS = [...COMMON, ...RARE];

/** Paragraphs of about `length` characters in all. Each `seed` gives other words. */
export function prose(length, seed) {
  let state = Math.imul(seed + 1, 2654435761);
  const random = () => (state = (Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32;
  let text = '';
  for (let count = 1; text.length < length; count++) {
    text += WORDS[Math.floor(WORDS.length ** random()) - 1] + (count % 120 === 0 ? '.\n\n' : count % 15 === 0 ? '. ' : ' ');
  }
  return text.trim();
}
