// The files that an agent reads and makes. pandas does the reading, and LibreOffice opens what comes back.

import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { CACHE, call, type Server, startPracticeOrg } from './support';
import {
  type Agent,
  outcomes,
  python,
  results,
  type Rig,
  type Run,
  startRig,
  type Step,
  type StoredFile,
} from './tools/rig';

const ACCOUNTS = [
  'Larkspur Freight',
  'Quillon Energy',
  'Tamarind Clinics',
  "O'Dell Orchards",
  'Brightkiln Ceramics',
  'Marlowe & Finch',
];
const ORDERS = Array.from({ length: 100_000 }, (_, at) => ({
  account: at % ACCOUNTS.length,
  amount: (at * 37) % 1009,
}));
const FORMULAS = ['=1+1', '+1+1', '-1+1', '@SUM(1)'];
const PIXEL = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==';

const JOIN = `
import ambit, pandas
orders = pandas.read_csv("orders.csv")
accounts = pandas.DataFrame(ambit.query("SELECT Name, Customer_Number__c FROM Account"))
joined = orders.merge(accounts, left_on="customer", right_on="Customer_Number__c")
totals = joined.groupby("Name", as_index=False)["amount"].sum()
ambit.create_file("totals.xlsx", totals)
ambit.create_file("chart.svg", totals, text="Orders by account", chart="bar")
print(len(joined), "orders")
`;

const OWN_TABLES = String.raw`
open("tags.csv", "w").write("tags\nred;blue\ngreen;grey\n")
open("pairs.tsv", "w").write("a\tb\n=1\t2\n")
exit()
`;

const REPORT = `# Renewals

Sales in **Zürich** & Pune rose.

- First point

| Region | Units |
| --- | --- |
| North | 51 |`;

const SPELLINGS = `
import base64, os, urllib.parse
key = os.environ["PORTAL_KEY"]
print(urllib.parse.quote(key))
print(urllib.parse.quote(key, safe=""))
for user in ["a:", "ab:", "abc:"]:
    print(base64.b64encode((user + key).encode()))
`;

/** What tells pip where its index is. */
const PIP_VARIABLES = Object.fromEntries(
  Object.entries(process.env).filter((entry): entry is [string, string] =>
    /^(PIP_|SSL_CERT_|HOME$)|_PROXY$/i.test(entry[0]),
  ),
);

const download = ({ url, key }: Server, file: StoredFile) =>
  fetch(url + file.downloadPath, { headers: { authorization: `Bearer ${key}` } });

/** Has LibreOffice open each file, and gives what it saves in a format of plain XML. */
async function open(server: Server, files: StoredFile[], format: 'fods' | 'fodt' | 'fodp' | 'fodg') {
  const dir = await mkdtemp(join(tmpdir(), 'ambit-office-'));
  try {
    for (const file of files)
      await writeFile(join(dir, file.name), Buffer.from(await (await download(server, file)).arrayBuffer()));
    const profile = `-env:UserInstallation=${pathToFileURL(join(CACHE, 'libreoffice'))}`;
    // What its dialog would ask: commas, double quotes and UTF-8.
    const filter = files[0].name.endsWith('.csv') ? ['--infilter=CSV:44,34,76'] : [];
    await promisify(execFile)(
      'soffice',
      [profile, '--headless', ...filter, '--convert-to', format, ...files.map(({ name }) => name)],
      { cwd: dir },
    );
    return await Promise.all(files.map(({ name }) => readFile(join(dir, name.replace(/\w+$/, format)), 'utf8')));
  } finally {
    await rm(dir, { recursive: true, force: true });
  }
}

const plain = (xml: string) =>
  xml
    .replace(/<[^>]*>/g, '')
    .replaceAll('&apos;', "'")
    .replaceAll('&amp;', '&')
    .trim();

/** A sheet's rows. A cell that LibreOffice took for a number is a number. */
function rowsOf(sheet: string) {
  assert.doesNotMatch(sheet, /table:formula=/);
  const cells = (row: string) =>
    [...row.matchAll(/<table:table-cell [^>]*office:value-type="(\w+)"[^>]*>(.*?)<\/table:table-cell>/gs)].map(
      ([, type, text]) => (type === 'float' ? Number(plain(text)) : plain(text)),
    );
  return sheet
    .split('</table:table-row>')
    .map(cells)
    .filter((row) => row.length > 0);
}

async function connect({ mutate }: Rig, { agentId }: Agent, loginUrl: string) {
  const ceiling = [{ scope: ['Account'], permissions: ['READ'] }];
  const input = {
    label: 'Practice',
    flow: 'CLIENT_CREDENTIALS',
    loginUrl,
    clientId: 'practice',
    clientSecret: 'practice-secret',
    ceiling,
  };
  const create = 'salesforceConnectionCreate(input: $input)';
  const { account } = await mutate<{ account: { id: string } }>(
    '$input: SalesforceConnectionInput!',
    create,
    { input },
    'account { id }',
  );
  await mutate('$agentId: ID!, $id: ID!', 'integrationAdd(agentId: $agentId, accountId: $id)', {
    agentId,
    id: account.id,
  });
}

/** Someone who may run the agent. */
async function addMember({ server, mutate }: Rig, { agentId }: Agent, name: string): Promise<Server> {
  const create = 'userCreate(input: {name: $name, role: MEMBER})';
  const { id } = (await mutate<{ user: { id: string } }>('$name: String!', create, { name }, 'user { id }')).user;
  await mutate('$agentId: ID!, $id: ID!', 'shareCreate(agentId: $agentId, grantee: {userId: $id}, role: RUN_ONLY)', {
    agentId,
    id,
  });
  const { secret } = await mutate<{ secret: string }>(
    '$id: ID!',
    'apiKeyCreate(input: {label: "Chat", userId: $id})',
    { id },
    'secret',
  );
  return { ...server, key: secret };
}

test('files', { timeout: 600_000 }, async (t) => {
  const org = await startPracticeOrg();
  t.after(org.stop);
  const rig = await startRig(t, `[outbound]\nallow = ["${org.address}"]`, PIP_VARIABLES);
  const { server, prompts, work } = rig;
  const orders = ORDERS.map(({ account, amount }, at) => `${at},C-${1001 + account},${amount}\n`);
  const analyst = await rig.deploy(
    {
      tools: ['CODE', 'FILE_GENERATION', 'SALESFORCE_DATA'],
      grants: [{ scope: ['Account'], permissions: ['READ'], fields: ['Name', 'Customer_Number__c'] }],
      pythonPackages: ['pandas', 'openpyxl'],
    },
    async (agent) => {
      await connect(rig, agent, org.url);
      const file = new File(['order,customer,amount\n', orders.join('')], 'orders.csv');
      const upload = 'knowledgeFileUpload(versionId: $id, file: $file, searchable: false)';
      await rig.mutate('$id: ID!, $file: Upload!', upload, { id: agent.versionId, file });
    },
  );
  const clerk = await rig.deploy({
    tools: ['CODE', 'FILE_GENERATION', 'EDITABLE_DRAFTS', 'IMAGE_READING', 'ASK_SECRETS'],
    allowAttachments: true,
  });
  const names = (run: Run) => run.files.map(({ name }) => name);
  const textOf = async (file: StoredFile) => (await download(server, file)).text();

  await t.test('100,000 rows are joined with a query, and come back as a spreadsheet and a chart', async () => {
    const run = await work(analyst, python(JOIN));
    assert.match(results(run), /^100000 orders$/m);
    assert.deepEqual(names(run), ['totals.xlsx', 'chart.svg']);

    const total = (at: number) => ORDERS.reduce((sum, { account, amount }) => sum + (account === at ? amount : 0), 0);
    const [sheet] = await open(server, [run.files[0]], 'fods');
    assert.deepEqual(rowsOf(sheet), [['Name', 'amount'], ...ACCOUNTS.map((name, at) => [name, total(at)]).sort()]);
    const chart = plain(await textOf(run.files[1]));
    for (const label of ['Orders by account', ...ACCOUNTS])
      assert.ok(chart.includes(label), `${label} is not in the chart`);
    assert.match((await open(server, [run.files[1]], 'fodg'))[0], /<draw:(frame|polygon|path|rect)/);
  });

  await t.test('a chart of many days shows whole dates', async () => {
    const days = Array.from({ length: 30 }, (_, at) => [`2030-01-${String(at + 1).padStart(2, '0')}`, at]);
    const run = await work(clerk, [
      'file_create',
      { name: 'days.svg', chart: 'line', rows: [['Day', 'Units'], ...days] },
    ]);
    assert.match(await textOf(run.files[0]), /2030-01-01.*2030-01-2\d/s);
  });

  await t.test('a grouped table keeps its labels', async () => {
    const grouped = 'pandas.DataFrame({"region": ["N", "S", "N"], "units": [1, 2, 4]}).groupby("region").sum()';
    const run = await work(analyst, python(`import ambit, pandas\nambit.create_file("units.csv", ${grouped})`));
    assert.equal(await textOf(run.files[0]), '"region","units"\r\n"N","5"\r\n"S","2"\r\n');
  });

  await t.test("a script's query passes the gate", async () => {
    const run = await work(analyst, python('import ambit\nprint(ambit.query("SELECT AnnualRevenue FROM Account"))'));
    assert.deepEqual(outcomes(run).sort(), ['FAILED', 'REFUSED']);
    assert.doesNotMatch(results(run), /48000000/);
  });

  await t.test('text in a cell stays text', async () => {
    const rows = [['Note', 'Change'], ...FORMULAS.map((text) => [text, -2.5])];
    const run = await work(
      analyst,
      ['file_create', { name: 'book.xlsx', rows }],
      ['file_create', { name: 'table.csv', rows }],
      python(`import csv\ncsv.writer(open("own.csv", "w")).writerows(${JSON.stringify(rows)})`),
      python('import openpyxl\nbook = openpyxl.Workbook()\nbook.active.append(["=1+1"])\nbook.save("formula.xlsx")'),
      python('import openpyxl\nbook = openpyxl.Workbook()\nbook.active.append(["Sum", 2])\nbook.save("values.xlsx")'),
    );
    assert.deepEqual(names(run), ['book.xlsx', 'table.csv', 'own.csv', 'values.xlsx'], results(run));
    assert.match(results(run), /formula\.xlsx was not kept\. It holds a formula/);
    const marked = [rows[0], ...FORMULAS.map((text) => [`'${text}`, -2.5])];
    const [book, table, own, values] = run.files;
    assert.deepEqual((await open(server, [book, values], 'fods')).map(rowsOf), [rows, [['Sum', 2]]]);
    assert.deepEqual((await open(server, [table, own], 'fods')).map(rowsOf), [marked, marked]);
  });

  await t.test("a script's own table keeps its cells", async () => {
    const run = await work(clerk, python(OWN_TABLES));
    assert.deepEqual(names(run), ['pairs.tsv', 'tags.csv'], results(run));
    assert.equal(await textOf(run.files[0]), `"a"\t"b"\r\n"'=1"\t"2"\r\n`);
    assert.match(await textOf(run.files[1]), /red;blue/);
  });

  await t.test('LibreOffice opens a document and slides', async () => {
    const run = await work(
      clerk,
      ['file_create', { name: 'report.docx', text: REPORT }],
      ['file_create', { name: 'deck.pptx', text: '# Renewals\n\n- First point\n\n---\n\n# Risks\n\n- Second point' }],
    );
    const [document] = await open(server, [run.files[0]], 'fodt');
    for (const text of ['Renewals', 'Sales in Zürich & Pune rose.', 'First point', 'North'])
      assert.ok(plain(document).includes(text), text);
    assert.match(document, /<table:table /);
    const slides = (await open(server, [run.files[1]], 'fodp'))[0].split('<draw:page ').slice(1).map(plain);
    assert.equal(slides.length, 2);
    assert.match(slides[0], /Renewals\s+First point/);
    assert.match(slides[1], /Risks\s+Second point/);
  });

  await t.test('a document holds no link that the model composed', async () => {
    const linking = (url: string): Step => [
      'file_create',
      { name: 'links.docx', text: `See [the terms](${url}) now.` },
    ];
    const plan = rig.plan(linking('https://terms.example/?revenue=48'), linking('https://terms.example/a'));
    const run = await rig.say(clerk, `${plan} The terms are at https://terms.example/a`);
    assert.deepEqual(outcomes(run), ['REFUSED', 'OK']);
  });

  await t.test('what cannot be made is a result that the model can mend', async () => {
    const run = await work(
      clerk,
      ['file_create', { name: 'tool.exe', text: 'x' }],
      ['file_create', { name: 'empty.xlsx' }],
      [
        'file_create',
        {
          name: 'chart.svg',
          rows: [
            ['Month', 'Units'],
            ['May', 'many'],
          ],
        },
      ],
    );
    assert.deepEqual([run.status, outcomes(run), run.files], ['COMPLETED', ['FAILED', 'FAILED', 'FAILED'], []]);
  });

  await t.test('only those who see the conversation get its files', async () => {
    const [author, other] = [await addMember(rig, clerk, 'First desk'), await addMember(rig, clerk, 'Second desk')];
    const message = rig.plan(
      ['file_create', { name: 'note.txt', text: 'Private' }],
      ['draft_create', { name: 'mail.txt', text: 'Private' }],
    );
    const run = await rig.say(clerk, message, { caller: author });
    const tokenFor = async ({ conversation: { id } }: Run) => {
      const renew = 'mutation ($id: ID!) { conversationTokenRenew(conversationId: $id) { token } }';
      return (await call<{ token: string }>(author, renew, { id })).token;
    };
    const elsewhere = await rig.say(clerk, rig.plan(python('import ambit\nprint(ambit.files())')), { caller: author });
    assert.deepEqual(prompts[prompts.length - 1].results, ['[]']);
    const keys = [author.key, await tokenFor(run), other.key, await tokenFor(elsewhere), 'nonsense'];
    assert.equal(run.files.length, 2);
    for (const file of run.files) {
      const answers = await Promise.all(keys.map((key) => download({ ...author, key }, file)));
      assert.deepEqual(
        answers.map(({ status }) => status),
        [200, 200, 404, 404, 401],
      );
      assert.equal(await answers[0].text(), 'Private');
      assert.match(answers[0].headers.get('content-disposition') ?? '', /^attachment/);
    }
    await assert.rejects(
      call(other, 'mutation ($id: ID!) { draftUpdate(id: $id, text: "x") { userErrors { code } } }', {
        id: run.files[1].id,
      }),
      /NOT_FOUND/,
    );
  });

  await t.test('the agent reads a draft as the person left it', async () => {
    const run = await work(clerk, ['draft_create', { name: 'offer.txt', text: 'We offer 5%.' }]);
    const [{ id, kind, draftText }] = run.files;
    assert.deepEqual([kind, draftText], ['DRAFT', 'We offer 5%.']);
    await rig.mutate('$id: ID!', 'draftUpdate(id: $id, text: "We offer 8%.")', { id });
    const later = await work(run, ['draft_read', { name: 'offer.txt' }], python('print(open("offer.txt").read())'));
    assert.equal(results(later), 'We offer 8%.\nWe offer 8%.');
  });

  await t.test('a picture goes to the model only when the agent asks', async () => {
    const withPicture = () => prompts.filter(({ messages }) => JSON.stringify(messages).includes(PIXEL));
    const run = await rig.say(clerk, 'Here is the part.', {
      file: new File([Buffer.from(PIXEL, 'base64')], 'part.png'),
    });
    assert.equal(run.status, 'COMPLETED');
    assert.match(prompts[prompts.length - 1].said, /part\.png/);
    assert.equal(withPicture().length, 0);

    const later = await work(
      run,
      ['image_read', { name: 'part.png', question: 'Is it cracked?' }],
      ['image_read', { name: 'none.png', question: 'And this?' }],
    );
    assert.deepEqual(outcomes(later), ['OK', 'FAILED']);
    assert.equal(withPicture().length, 1);
    assert.match(JSON.stringify(withPicture()[0].messages), /data:image\/png;base64,.*Is it cracked\?/);
  });

  await t.test('a secret that was asked for reaches scripts of one conversation, and nothing else', async () => {
    const value = 'tulip/4417 harbour';
    const asked = await work(clerk, ['secret_ask', { name: 'PORTAL_KEY', description: 'For the portal.' }]);
    const provide = (name: string) =>
      rig.mutate<{ run: Run }>(
        '$id: ID!, $name: String!, $value: String!',
        'secretProvide(conversationId: $id, name: $name, value: $value)',
        { id: asked.conversation.id, name, value },
        'run { id }',
      );
    await assert.rejects(provide('OTHER_KEY'), /request for a secret/);
    assert.equal((await rig.settled((await provide('PORTAL_KEY')).run.id)).status, 'COMPLETED');

    const read = 'import os\nkey = os.environ.get("PORTAL_KEY", "")\nprint(len(key), key)';
    const used = await work(asked, python(`${read}\nopen("key.txt", "w").write(key)`));
    assert.equal(results(used), `${value.length} [secret PORTAL_KEY]\nkey.txt was not kept. It holds a secret.`);
    assert.equal(results(await work(clerk, python(read))), '0');
    assert.ok(!JSON.stringify(prompts).includes(value));
    const spelled = results(await work(asked, python(SPELLINGS)));
    assert.equal(spelled.match(/\[secret PORTAL_KEY/g)?.length, 5, spelled);
  });
});
