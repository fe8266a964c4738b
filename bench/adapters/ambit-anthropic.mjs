// Ambit with the scripted model in Anthropic's format, which another parser reads. No peer is run this way.

import * as ambit from './ambit.mjs';

export const command = (context) => ambit.command({ ...context, provider: 'anthropic' });
export const { setup, turn } = ambit;
