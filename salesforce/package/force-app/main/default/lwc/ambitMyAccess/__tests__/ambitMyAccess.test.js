import connections from '@salesforce/apex/AmbitAccessController.connections';
import signIn from '@salesforce/apex/AmbitAccessController.signIn';
import signOut from '@salesforce/apex/AmbitAccessController.signOut';
import AmbitMyAccess from 'c/ambitMyAccess';
import { all, click, control, mount, settle, textOf, unmount } from 'test/support';

jest.mock('@salesforce/apex/AmbitAccessController.connections', () => ({ default: jest.fn() }), { virtual: true });
jest.mock('@salesforce/apex/AmbitAccessController.signIn', () => ({ default: jest.fn() }), { virtual: true });
jest.mock('@salesforce/apex/AmbitAccessController.signOut', () => ({ default: jest.fn() }), { virtual: true });

const answer = (status, flow = 'WEB_SERVER') =>
  connections.mockResolvedValue(JSON.stringify([{ accountId: 'account', label: 'Sales', flow, status }]));

afterEach(unmount);

it('signs in by a link, notices on return, and signs out', async () => {
  answer('PENDING');
  signIn.mockResolvedValue('https://login.example.com/authorize');
  const access = await mount(AmbitMyAccess);
  await click(access, 'Connect');
  expect(all(access, 'a')[0].href).toBe('https://login.example.com/authorize');

  answer('CONNECTED');
  window.dispatchEvent(new CustomEvent('focus'));
  await settle();
  await click(access, 'Disconnect');
  expect(signOut).toHaveBeenCalledWith({ accountId: 'account' });
});

it('offers no sign-in where the flow has none', async () => {
  answer('PENDING', 'JWT_BEARER');
  expect(control(await mount(AmbitMyAccess), 'Connect')).toBeUndefined();
});

it('shows a failure to load', async () => {
  connections.mockRejectedValue({ body: { message: 'HTTP 401' } });
  expect(textOf(await mount(AmbitMyAccess))).toContain('HTTP 401');
});
