@IsTest
private class AmbitControllersTest {
    /** Every user can read their own User record, and a test needs no DML for it. */
    private static final Id READABLE = UserInfo.getUserId();
    private static final String UNREADABLE = '001000000000001AAA';
    private static final String SOQL = 'SELECT Subject FROM Case';

    @IsTest
    static void startsAConversationAboutARecord() {
        AmbitServerMock server = AmbitServerMock.install().answerField('{"token": "first", "userErrors": []}');
        Assert.isTrue(AmbitChatController.start('AGENT_ID', READABLE, 'id', null).contains('first'));
        server.assertSent(0, 'conversationStart', READABLE);
    }

    @IsTest
    static void startsAConversationAboutNoRecord() {
        AmbitServerMock server = AmbitServerMock.install().answerField('{"token": "first"}');
        AmbitChatController.start('AGENT_ID', null, 'Id', true);
        Map<String, Object> variables = (Map<String, Object>) server.sent(0).get('variables');
        Assert.isNull(variables.get('hostContext'));
        Assert.isNull(variables.get('groupKey'));
    }

    @IsTest
    static void refusesBadRecordsAndGroupFieldsBeforeCallingOut() {
        AmbitServerMock server = AmbitServerMock.install();
        assertRefused(UNREADABLE, null, 'cannot read');
        assertRefused('not an Id', null, 'cannot read');
        assertRefused(READABLE, 'LastName', 'lookup');
        assertRefused(READABLE, 'Id FROM Account', 'lookup');
        Assert.areEqual(0, server.requests.size());
    }

    @IsTest
    static void refusesARecordThatTheUserCannotRead() {
        Account hidden = new Account(Name = 'Larkspur Freight');
        insert hidden;
        User outsider = new User(
            ProfileId = [SELECT Id FROM Profile WHERE Name = 'Minimum Access - Salesforce' LIMIT 1].Id,
            Username = 'outsider@' + UserInfo.getOrganizationId() + '.example',
            Email = 'outsider@practice.example',
            LastName = 'Outsider',
            Alias = 'outsider',
            TimeZoneSidKey = 'GMT',
            LocaleSidKey = 'en_US',
            LanguageLocaleKey = 'en_US',
            EmailEncodingKey = 'UTF-8'
        );
        System.runAs(outsider) {
            assertRefused(hidden.Id, null, 'cannot read');
        }
    }

    @IsTest
    static void renewsOnlyWhileTheRecordIsReadable() {
        AmbitServerMock server = AmbitServerMock.install().answerField(renewal(READABLE)).answerField(renewal(UNREADABLE));
        Assert.isTrue(AmbitChatController.renew('CONVERSATION_ID').contains('second'));
        server.assertSent(0, 'conversationTokenRenew', null);
        try {
            AmbitChatController.renew('CONVERSATION_ID');
            Assert.fail('The token was given out.');
        } catch (AuraHandledException refusal) {
            Assert.isTrue(refusal.getMessage().contains('cannot read'));
        }
    }

    @IsTest
    static void showsErrorsAndUserErrors() {
        AmbitServerMock.install()
            .answer(200, '{"data": null, "errors": [{"message": "The server failed."}]}')
            .answerField('{"userErrors": [{"message": "The agent is paused."}]}');
        assertRefused(null, null, 'The server failed.');
        assertRefused(null, null, 'The agent is paused.');
    }

    @IsTest
    static void listsAndDecidesApprovals() {
        AmbitServerMock server = AmbitServerMock.install().answerField('{}').answerField('{}').answerField('{}');
        AmbitChatController.approvals('RUN_ID');
        AmbitAdminController.approvals(null);
        AmbitChatController.decide('APPROVAL_ID', true, '');
        server.assertSent(0, 'runApprovals', null);
        server.assertSent(1, 'pendingApprovals', null);
        server.assertSent(2, 'approvalDecide', null);
    }

    @IsTest
    static void listsAgentsAndChecksAQuery() {
        AmbitServerMock server = AmbitServerMock.install().answerField('{"nodes": []}').answerField('{"allowed": true}');
        AmbitAdminController.agents(null);
        Assert.areEqual('{"allowed":true}', AmbitAdminController.checkQuery('VERSION_ID', SOQL, READABLE));
        server.assertSent(0, 'agents', null);
        server.assertSent(1, 'soqlCheck', READABLE);
    }

    @IsTest
    static void signsInAndOut() {
        AmbitServerMock server = AmbitServerMock.install()
            .answerField('[]')
            .answerField('{"authorizeUrl": "https://login.example.com"}')
            .answerField('{}');
        Assert.areEqual('[]', AmbitAccessController.connections());
        Assert.areEqual('https://login.example.com', AmbitAccessController.signIn('ACCOUNT_ID'));
        AmbitAccessController.signOut('ACCOUNT_ID');
        server.assertSent(0, 'myAccess', null);
        server.assertSent(1, 'salesforceSignIn', null);
        server.assertSent(2, 'salesforceSignOut', null);
    }

    private static String renewal(String recordId) {
        return '{"token": "second", "conversation": {"hostContext": {"sfdc_record_id": "' + recordId + '"}}}';
    }

    private static void assertRefused(String recordId, String groupKeyField, String expected) {
        try {
            AmbitChatController.start('AGENT_ID', recordId, groupKeyField, false);
            Assert.fail('Expected a refusal with: ' + expected);
        } catch (AuraHandledException refusal) {
            Assert.isTrue(refusal.getMessage().contains(expected), refusal.getMessage());
        }
    }
}
