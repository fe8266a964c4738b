// Twenty documents from Debian's packages, each with a sentence of its last page as poppler reads it.

import { execFileSync } from 'node:child_process';
import { copyFileSync, existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join, parse } from 'node:path';
import { pathToFileURL } from 'node:url';
import { gunzipSync } from 'node:zlib';

/** A name, the package and its file under /usr/share, and LibreOffice's import filter if the file is converted. */
const DOCUMENTS = [
  ['libtasn1.pdf', 'libtasn1-doc', 'doc/libtasn1-doc/libtasn1.pdf'],
  ['bash.pdf', 'bash-doc', 'doc/bash/bash.pdf'],
  ['policy.pdf', 'debian-policy', 'doc/debian-policy/policy.pdf.gz'],
  ['bzip2.pdf', 'bzip2-doc', 'doc/bzip2/manual.pdf.gz'],
  ['maint-guide.pdf', 'maint-guide', 'doc/maint-guide/maint-guide.en.pdf'],
  ['reference-de.pdf', 'developers-reference-de', 'developers-reference/de/developers-reference.pdf'],
  ['reference-zh.pdf', 'debian-reference-zh-cn', 'debian-reference/debian-reference.zh-cn.pdf'],
  ['history-ja.pdf', 'debian-history', 'doc/debian-history/docs/project-history.ja.pdf'],
  ['history-ko.pdf', 'debian-history', 'doc/debian-history/docs/project-history.ko.pdf'],
  ['history-ru.pdf', 'debian-history', 'doc/debian-history/docs/project-history.ru.pdf'],
  ['fhs.html', 'debian-policy', 'doc/debian-policy/fhs/fhs-3.0.html'],
  ['constitution.txt', 'debian-history', 'doc/debian-history/constitution.txt.gz'],
  ['shellmath.md', 'bash-doc', 'doc/bash/examples/shellmath/README.md'],
  ['iab.csv', 'ieee-data', 'ieee-data/iab.csv'],
  ['history.docx', 'debian-history', 'doc/debian-history/docs/detailed.en.html', 'HTML (StarWriter)'],
  ['choosing.docx', 'debian-faq', 'doc/debian/FAQ/choosing.en.html', 'HTML (StarWriter)'],
  ['packages.doc', 'debian-faq', 'doc/debian/FAQ/pkg-basics.en.html', 'HTML (StarWriter)'],
  ['tutorial.pptx', 'packaging-tutorial', 'doc/packaging-tutorial/packaging-tutorial.pdf', 'impress_pdf_import'],
  ['mam.xlsx', 'ieee-data', 'ieee-data/mam.csv', 'CSV:44,34,76'],
  ['oui36.xls', 'ieee-data', 'ieee-data/oui36.csv', 'CSV:44,34,76'],
];

/** The longest stretch of a line that has only words, from the last page that has one. */
function pick(pages) {
  for (let page = pages.length; page > 0; page--) {
    const stretches = pages[page - 1].match(/\p{L}[\p{L}\p{N}]*(?:,? [\p{L}\p{N}]+)*/gu) ?? [];
    const [sentence] = stretches.toSorted((a, b) => b.length - a.length);
    if (sentence?.length >= 12) return { lastPage: page, sentence };
  }
  throw new Error('a document has no text');
}

/** Fetches and converts them once, into `dir`. */
export function realDocuments(dir) {
  const listPath = join(dir, 'list.json');
  if (existsSync(listPath)) return JSON.parse(readFileSync(listPath, 'utf8'));
  mkdirSync(dir, { recursive: true });
  const run = (program, ...args) => execFileSync(program, args, { cwd: dir, encoding: 'utf8', maxBuffer: 1 << 28 });
  const office = (...args) => run('soffice', `-env:UserInstallation=${pathToFileURL(join(dir, 'profile'))}`, ...args);
  run('apt-get', 'download', '-qq', ...new Set(DOCUMENTS.map(([, from]) => from)));
  for (const name of readdirSync(dir).filter((name) => name.endsWith('.deb'))) run('dpkg-deb', '--extract', name, '.');

  const list = DOCUMENTS.map(([name, , inside, filter]) => {
    const [source, path, { name: stem, ext }] = [join(dir, 'usr/share', inside), join(dir, name), parse(name)];
    const original = filter ? join(dir, `${stem}${parse(source).ext}`) : path;
    if (source.endsWith('.gz')) writeFileSync(original, gunzipSync(readFileSync(source)));
    else copyFileSync(source, original);
    if (filter) office(`--infilter=${filter}`, '--convert-to', ext.slice(1), original);

    // Text has no pages, so its last twenty lines stand for one.
    if (/\.(txt|md|csv)$/.test(original)) {
      const { sentence } = pick([readFileSync(original, 'utf8').trimEnd().split('\n').slice(-20).join('\n')]);
      return { name, path, sentence };
    }
    const printed = original.endsWith('.pdf') ? original : join(dir, `${stem}.pdf`);
    if (printed !== original) office('--convert-to', 'pdf', path);
    return { name, path, ...pick(run('pdftotext', printed, '-').split('\f')) };
  });
  writeFileSync(listPath, JSON.stringify(list));
  return list;
}
