/**
 * The words of an error from Apex, from `fetch` or from this package.
 * @param {any} error
 * @returns {string}
 */
export function messageOf(error) {
  return error?.body?.message ?? error?.body?.[0]?.message ?? error?.message ?? 'Something went wrong.';
}
