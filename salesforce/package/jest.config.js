const { jestConfig } = require('@salesforce/sfdx-lwc-jest/config');

module.exports = {
  ...jestConfig,
  moduleNameMapper: { '^test/support$': '<rootDir>/jest/support.js' },
  fakeTimers: { enableGlobally: true },
  clearMocks: true,
};
