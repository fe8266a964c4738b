// Times features through each interface on small and large inputs, and prints the tables of wide.md.
// node wide.mjs [--parts conversation,org,result,files,memory,evaluations,database] [--files 1000] [--runs 1000000] [--backup]

import { parseArgs } from 'node:util';
import { conversation } from './wide/conversation.mjs';
import { database } from './wide/database.mjs';
import { evaluations } from './wide/evaluations.mjs';
import { files } from './wide/files.mjs';
import { install } from './wide/installation.mjs';
import { memory } from './wide/memory.mjs';
import { org, result } from './wide/salesforce.mjs';

const PARTS = { conversation, org, result, files, memory, evaluations, database };

const { values: options } = parseArgs({
  options: {
    parts: { type: 'string', default: Object.keys(PARTS).join(',') },
    files: { type: 'string', default: '1000' },
    runs: { type: 'string', default: '1000000' },
    backup: { type: 'boolean', default: false },
  },
});
const names = options.parts.split(',');
const unknown = names.find((name) => !Object.hasOwn(PARTS, name));
if (unknown !== undefined) throw new Error(`"${unknown}" is not one of the parts: ${Object.keys(PARTS).join(', ')}`);

const installation = await install();
try {
  for (const name of names) await PARTS[name](installation, options).finally(installation.removeCopies);
} finally {
  installation.remove();
}
