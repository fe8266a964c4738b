// Makes the files of dist/, which the server compiles in.

import { readFile } from 'node:fs/promises';
import { basename } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';

const read = (path: string) => readFile(new URL(path, import.meta.url), 'utf8');

/** Gives each file's text by its name. */
export async function bundle(): Promise<Record<string, string>> {
  const { outputFiles, metafile } = await build({
    absWorkingDir: fileURLToPath(new URL('.', import.meta.url)),
    entryPoints: [
      { in: 'src/main.ts', out: 'chat' },
      { in: 'src/chat.css', out: 'chat' },
      { in: 'src/embed.ts', out: 'embed' },
    ],
    outdir: 'dist',
    bundle: true,
    minify: true,
    target: ['es2022', 'chrome111', 'firefox113', 'safari16.4'],
    tsconfigRaw: { compilerOptions: { strict: true } },
    legalComments: 'none',
    metafile: true,
    write: false,
  });
  const files = Object.fromEntries(outputFiles.map(({ path, text }) => [basename(path), text]));

  // A notice goes into the file itself, since that is all that a browser is given.
  for (const [path, { inputs }] of Object.entries(metafile.outputs)) {
    const packages = Object.keys(inputs).flatMap((input) => input.match(/^.*node_modules\/(?:@[^/]+\/)?[^/]+/) ?? []);
    for (const directory of new Set(packages)) {
      const { name, version } = JSON.parse(await read(`${directory}/package.json`));
      const licence = (await read(`${directory}/LICENSE.md`)).replaceAll('*/', '* /').trim();
      files[basename(path)] += `/*! This file contains ${name} ${version}.\n\n${licence}\n*/\n`;
    }
  }
  return files;
}
