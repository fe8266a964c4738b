import agents from '@salesforce/apex/AmbitAdminController.agents';
import approvals from '@salesforce/apex/AmbitAdminController.approvals';
import checkQuery from '@salesforce/apex/AmbitAdminController.checkQuery';
import decide from '@salesforce/apex/AmbitChatController.decide';
import AmbitAdmin from 'c/ambitAdmin';
import { APPROVAL, click, control, fill, mount, textOf, unmount } from 'test/support';

jest.mock('@salesforce/apex/AmbitAdminController.agents', () => ({ default: jest.fn() }), { virtual: true });
jest.mock('@salesforce/apex/AmbitAdminController.approvals', () => ({ default: jest.fn() }), { virtual: true });
jest.mock('@salesforce/apex/AmbitAdminController.checkQuery', () => ({ default: jest.fn() }), { virtual: true });
jest.mock('@salesforce/apex/AmbitChatController.decide', () => ({ default: jest.fn() }), { virtual: true });

const GRANT = {
  scope: ['Case'],
  permissions: ['READ'],
  fields: ['Subject'],
  rowFilter: 'Id = :sfdc_record_id',
  enabled: true,
};
const VERSION = {
  id: 'version',
  number: 2,
  status: 'DEPLOYED',
  tools: [],
  problems: [],
  grants: [GRANT, { ...GRANT, scope: ['Lead'], enabled: false }],
};
const AGENT = {
  id: 'agent',
  name: 'Help',
  spentThisMonthUsd: '1.5',
  monthlyLimitUsd: 20,
  deployedVersion: VERSION,
  latestVersion: VERSION,
};
const page = (nodes, endCursor) => JSON.stringify({ nodes, pageInfo: { hasNextPage: Boolean(endCursor), endCursor } });

beforeEach(() => {
  agents.mockResolvedValue(page([AGENT]));
  approvals.mockResolvedValue(page([APPROVAL]));
});
afterEach(unmount);

it('shows spend and the grants that are on, a page at a time', async () => {
  const system = { ...VERSION, id: 'other', tools: ['SALESFORCE_SYSTEM'] };
  agents.mockResolvedValueOnce(page([{ ...AGENT, id: 'other', deployedVersion: null, latestVersion: system }], 'next'));
  const admin = await mount(AmbitAdmin);
  await click(admin, 'More agents');
  expect(agents).toHaveBeenLastCalledWith({ after: 'next' });
  expect(textOf(admin)).toContain('Salesforce System is on');
  expect(textOf(admin)).toContain('$1.50 of $20');
  expect(textOf(admin)).toContain('Case|read|Subject|Id = :sfdc_record_id');
  expect(textOf(admin)).not.toContain('Lead');
});

it("gives the gate's verdict, until the query changes", async () => {
  checkQuery.mockResolvedValue(JSON.stringify({ allowed: false, message: 'Lead is not granted.' }));
  const admin = await mount(AmbitAdmin);
  await fill(admin, 'Agent', 'version');
  await fill(admin, 'SOQL', 'SELECT Id FROM Lead');
  await click(admin, 'Check');
  expect(checkQuery).toHaveBeenCalledWith({ versionId: 'version', soql: 'SELECT Id FROM Lead', recordId: '' });
  expect(textOf(admin)).toContain('Refused. Lead is not granted.');
  await fill(admin, 'SOQL', 'SELECT Id FROM Case');
  expect(textOf(admin)).not.toContain('Refused');
});

it('keeps an approval until its decision is taken', async () => {
  decide.mockRejectedValueOnce({ body: { message: 'Ambit could not be reached.' } });
  const admin = await mount(AmbitAdmin);
  await fill(admin, 'Reason (optional)', 'Too high');
  await click(admin, 'Reject');
  expect(textOf(admin)).toContain('could not be reached');
  await click(admin, 'Reject');
  expect(decide).toHaveBeenLastCalledWith({ approvalId: 'approval', approve: false, reason: 'Too high' });
  expect(textOf(admin)).toContain('Nothing waits');
});

it('offers no decision to someone who may not make it', async () => {
  approvals.mockResolvedValue(page([{ ...APPROVAL, changes: null, viewerCanDecide: false }]));
  const admin = await mount(AmbitAdmin);
  expect(textOf(admin)).toContain('salesforce_update');
  expect(control(admin, 'Approve')).toBeUndefined();
});

it('shows a failure to load', async () => {
  agents.mockRejectedValue({ body: { message: 'HTTP 401' } });
  expect(textOf(await mount(AmbitAdmin))).toContain('HTTP 401');
});
