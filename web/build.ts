// Writes the generated client and the chat page's bundles: npx tsx web/build.ts [SCHEMA]

import { writeFile } from 'node:fs/promises';
import { bundle } from './chat/bundle';
import { generate } from './client/generate';

await writeFile(new URL('client/src/generated.ts', import.meta.url), await generate(process.argv[2]));
for (const [name, text] of Object.entries(await bundle())) {
  await writeFile(new URL(`chat/dist/${name}`, import.meta.url), text);
}
