// Sample files for the knowledge tests. LibreOffice saves the Office files and the ordinary PDFs.

import { execFile } from 'node:child_process';
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { constants, crc32, deflateRawSync } from 'node:zlib';

export const PICTURE = Buffer.from(
  'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==',
  'base64',
);

const HANDBOOK = `<html><head><meta charset="utf-8"></head><body>
  <h1>Returns</h1><p>A gateway may be sent back within thirty days. Quote the code RMA_2041 to R&amp;D.</p>
  <table border="1">
    <tr><td colspan="2">alpha</td><td>bravo</td></tr>
    <tr><td rowspan="2">charlie</td><td>delta</td>
      <td>echo<table border="1"><tr><td>foxtrot</td><td>golf</td></tr></table>hotel</td></tr>
    <tr><td>india</td><td>juliett</td></tr>
  </table>
  <h1 style="page-break-before: always">Warranty</h1><p>The office in Zürich repairs a cracked housing.</p>
</body></html>`;

const NAMESPACES = Object.entries({
  office: 'office',
  text: 'text',
  table: 'table',
  draw: 'drawing',
  presentation: 'presentation',
  style: 'style',
  number: 'datastyle',
  svg: 'svg-compatible',
}).map(([prefix, name]) => `xmlns:${prefix}="urn:oasis:names:tc:opendocument:xmlns:${name}:1.0"`);

const flat = (kind: string, body: string, styles = '') => `<?xml version="1.0" encoding="UTF-8"?>
  <office:document ${NAMESPACES.join(' ')} office:mimetype="application/vnd.oasis.opendocument.${kind}">
    <office:automatic-styles>${styles}</office:automatic-styles>
    <office:body><office:${kind}>${body}</office:${kind}></office:body>
  </office:document>`;

const box = (text: string, more = '') => `<draw:frame ${more} svg:x="2cm" svg:y="2cm" svg:width="20cm" svg:height="3cm">
  <draw:text-box><text:p>${text}</text:p></draw:text-box></draw:frame>`;
const SLIDES = flat(
  'presentation',
  `<draw:page>${box('Renewals rose in spring.')}</draw:page><draw:page/>
  <draw:page>${box('Churn fell in autumn.')}</draw:page>`,
);

const word = (text: string) => `<table:table-cell office:value-type="string"><text:p>${text}</text:p></table:table-cell>`;
const row = (...cells: string[]) => `<table:table-row>${cells.join('')}</table:table-row>`;
const PRICE = '<table:table-cell office:value-type="float" office:value="1250.5"/>';
const DAY = '<table:table-cell table:style-name="day" office:value-type="date" office:date-value="2024-03-09"/>';
const BOOK = flat(
  'spreadsheet',
  `<table:table table:name="Prices">${row(word('Price list'))}
    ${row(word('Product'), word('Price'), word('Since'))}${row(word('Gateway'), PRICE, DAY)}</table:table>
  <table:table table:name="Depots">${row(word('Zip'), word('Region'))}${row(word('00501'), word('NA'))}</table:table>`,
  `<number:date-style style:name="date"><number:day/><number:text>/</number:text><number:month/>
    <number:text>/</number:text><number:year/></number:date-style>
  <style:style style:name="day" style:family="table-cell" style:data-style-name="date"/>`,
);

function pdfWith(options: Record<string, string | boolean>): string {
  const typed = Object.entries(options).map(([name, value]) => [name, { type: typeof value, value: String(value) }]);
  return `pdf:writer_pdf_Export:${JSON.stringify(Object.fromEntries(typed))}`;
}

/** Each file's bytes by its name. */
export async function saveWithOffice(): Promise<Record<string, Buffer>> {
  const dir = await mkdtemp(join(tmpdir(), 'ambit-samples-'));
  const [saved, profile] = [{} as Record<string, Buffer>, `-env:UserInstallation=${pathToFileURL(dir)}/profile`];
  const scan = `<html><body><p><img src="data:image/png;base64,${PICTURE.toString('base64')}"></p></body></html>`;
  const pages = { 'handbook.html': HANDBOOK, 'scan.html': scan };
  const save = async (format: string, sources: Record<string, string>) => {
    const names = Object.keys(sources);
    for (const name of names) await writeFile(join(dir, name), sources[name]);
    const filter = names[0].endsWith('.html') ? ['--infilter=HTML (StarWriter)'] : [];
    await promisify(execFile)('soffice', [profile, ...filter, '--convert-to', format, ...names], { cwd: dir });
    for (const name of names.map((name) => name.replace(/\w+$/, format.split(':')[0]))) {
      saved[name] = await readFile(join(dir, name));
    }
  };
  try {
    for (const format of ['docx', 'doc', 'pdf']) await save(format, pages);
    await save(pdfWith({ EncryptFile: true, DocumentOpenPassword: 'secret' }), { 'locked.html': HANDBOOK });
    await save(pdfWith({ RestrictPermissions: true, PermissionPassword: 'secret' }), { 'restricted.html': HANDBOOK });
    await save('pptx', { 'review.fodp': SLIDES });
    for (const format of ['xlsx', 'xls']) await save(format, { 'book.fods': BOOK });
    return saved;
  } finally {
    await rm(dir, { recursive: true, force: true });
  }
}

const stream = (content: string, more = '') => `<< ${more} /Length ${content.length} >>\nstream\n${content}\nendstream`;
const FONT = '/Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >>';
const line = (text: string) => `BT /F 12 Tf 72 700 Td (${text}) Tj ET`;

/** Objects are numbered from 1: the catalog, the page tree, each page and its content, and then `others`. */
function pdf(contents: string[], resources = FONT, others: string[] = []): Buffer {
  const kids = contents.map((_, at) => `${3 + 2 * at} 0 R`).join(' ');
  const pages = contents.flatMap((content, at) => [
    `<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Resources << ${resources} >> /Contents ${4 + 2 * at} 0 R >>`,
    stream(content),
  ]);
  const tree = `<< /Type /Pages /Kids [${kids}] /Count ${contents.length} >>`;
  const objects = ['<< /Type /Catalog /Pages 2 0 R >>', tree, ...pages, ...others];
  let [text, table] = ['%PDF-1.4\n', `xref\n0 ${objects.length + 1}\n0000000000 65535 f \n`];
  for (const [at, object] of objects.entries()) {
    table += `${String(text.length).padStart(10, '0')} 00000 n \n`;
    text += `${at + 1} 0 obj\n${object}\nendobj\n`;
  }
  const trailer = `trailer\n<< /Size ${objects.length + 1} /Root 1 0 R >>\nstartxref\n${text.length}\n%%EOF\n`;
  return Buffer.from(text + table + trailer, 'latin1');
}

export const pdfOfPages = (lines: string[]) => pdf(lines.map(line));

/** Each of its many pages draws the same long form, so reading it takes very long. */
export function endlessPdf(): Buffer {
  const pages = 2000;
  const words = Array.from({ length: 20_000 }, (_, at) => `BT /F 1 Tf ${at % 600} ${at % 701} Td (word) Tj ET`);
  const form = stream(words.join('\n'), `/Subtype /Form /BBox [0 0 612 792] /Resources << ${FONT} >>`);
  return pdf(Array(pages).fill('/X Do'), `/XObject << /X ${3 + 2 * pages} 0 R >>`, [form]);
}

/** A sound zip of one entry, which is `megabytes` of spaces. */
export function zipOfSpaces(entry: string, megabytes: number): Buffer {
  const [spaces, name] = [Buffer.alloc(1 << 20, ' '), Buffer.from(entry)];
  const block = deflateRawSync(spaces, { finishFlush: constants.Z_FULL_FLUSH });
  const packed = Buffer.concat([...Array(megabytes).fill(block), deflateRawSync('')]);
  let checksum = 0;
  for (let done = 0; done < megabytes; done++) checksum = crc32(spaces, checksum);
  const words = (...values: number[]) => Buffer.from(Uint32Array.from(values).buffer);
  const halves = (...values: number[]) => Buffer.from(Uint16Array.from(values).buffer);
  const about = [halves(20, 0, 8, 0, 33), words(checksum, packed.length, megabytes << 20), halves(name.length, 0)];
  const local = Buffer.concat([words(0x04034b50), ...about, name, packed]);
  const directory = Buffer.concat([words(0x02014b50), halves(20), ...about, halves(0, 0, 0), words(0, 0), name]);
  const end = [words(0x06054b50), halves(0, 0, 1, 1), words(directory.length, local.length), halves(0)];
  return Buffer.concat([local, directory, ...end]);
}

/** Only the two marks of a file that Office has encrypted: its container's signature, and its stream's name. */
export const LOCKED_OFFICE_FILE = Buffer.concat([
  Buffer.from('d0cf11e0a1b11ae1', 'hex'),
  Buffer.alloc(1016),
  Buffer.from('EncryptedPackage', 'utf16le'),
]);
