@IsTest
private class AmbitAskAgentTest {
    private static final String OUTPUTS =
        '[{"name": "text", "type": "TEXT", "textValue": "Drops at night."},' +
        '{"name": "number", "type": "NUMBER", "textValue": "3", "numberValue": 3},' +
        '{"name": "yes_no", "type": "BOOLEAN", "textValue": "true", "booleanValue": true},' +
        '{"name": "choice", "type": "CHOICE", "textValue": "High"}]';

    @IsTest
    static void sendsTheFixtureAndTypesTheAnswers() {
        AmbitServerMock server = AmbitServerMock.install()
            .answer(200, '{"results": [{"status": "COMPLETED", "outputs": ' + OUTPUTS + '}, {"status": "WAITING"}]}');
        List<AmbitAskAgent.Request> requests = questions(2);
        requests[0].recordId = 'RECORD_ID';
        requests[0].groupKey = 'RECORD_ID';
        requests[0].idempotencyKey = 'case-summary-1';
        requests[0].callback = true;
        requests[0].textQuestion = 'A summary';
        requests[0].numberQuestion = 'Hours offline';
        requests[0].yesNoQuestion = 'Is it urgent?';
        requests[0].choiceQuestion = 'The priority';
        requests[0].choices = 'High; Low;';
        requests[1].conversationId = 'CONVERSATION_ID';
        requests[1].groupKey = '';

        List<AmbitAskAgent.Result> results = AmbitAskAgent.ask(requests);

        server.assertSent(0, 'invocations', null);
        Assert.areEqual('callout:Ambit/v1/invocations', server.requests[0].getEndpoint());
        Assert.areEqual('Drops at night.', results[0].textAnswer);
        Assert.areEqual(3, results[0].numberAnswer);
        Assert.isTrue(results[0].yesNoAnswer);
        Assert.areEqual('High', results[0].choiceAnswer);
        Assert.isFalse(results[0].isPending);
        Assert.isTrue(results[1].isPending);
    }

    @IsTest
    static void twoHundredRecordsTakeOneCallout() {
        AmbitServerMock server = AmbitServerMock.install().answer(200, completed(200));
        List<AmbitAskAgent.Request> requests = questions(200);
        requests[7].waitSeconds = 500;

        List<AmbitAskAgent.Result> results = AmbitAskAgent.ask(requests);

        Assert.areEqual(1, server.requests.size());
        Assert.areEqual(110, server.sent(0).get('waitSeconds'));
        Assert.areEqual('199', results[199].reply);
    }

    @IsTest
    static void moreRecordsShareTheWait() {
        AmbitServerMock server = AmbitServerMock.install().answer(200, completed(200)).answer(200, completed(1));
        Assert.areEqual(201, AmbitAskAgent.ask(questions(201)).size());
        Assert.areEqual(15, server.sent(1).get('waitSeconds'));
    }

    @IsTest
    static void aBadRequestKeepsItsPlaceAndSparesTheRest() {
        AmbitServerMock.install().answer(200, completed(2));
        List<AmbitAskAgent.Request> requests = questions(3);
        requests[1].message = ' ';

        List<AmbitAskAgent.Result> results = AmbitAskAgent.ask(requests);

        Assert.areEqual('REJECTED', results[1].status);
        Assert.areEqual('1', results[2].reply);
    }

    @IsTest
    static void aFailureOfTheWholeCallIsAFault() {
        AmbitServerMock.install()
            .answer(401, '')
            .answer(429, '{"errors": [{"message": "Too many requests."}]}')
            .answer(502, '<html>')
            .answer(200, '<html>')
            .answer(200, completed(2));
        for (String expected : new List<String>{ 'certificate', 'Too many', '502', 'not one of', 'not one of', 'timed out' }) {
            try {
                AmbitAskAgent.ask(questions(1));
                Assert.fail('Expected a fault with: ' + expected);
            } catch (AmbitException fault) {
                Assert.isTrue(fault.getMessage().contains(expected), fault.getMessage());
            }
        }
    }

    @IsTest
    static void readsTheOutputsOfLateResults() {
        List<AmbitReadOutputs.Request> requests = new List<AmbitReadOutputs.Request>();
        for (String published : new List<String>{ 'not JSON', null, OUTPUTS }) {
            AmbitReadOutputs.Request request = new AmbitReadOutputs.Request();
            request.outputs = published;
            requests.add(request);
        }

        List<AmbitReadOutputs.Answers> answers = AmbitReadOutputs.read(requests);

        Assert.isNotNull(answers[0].error);
        Assert.isNull(answers[1].error);
        Assert.areEqual('High', answers[2].choiceAnswer);
    }

    private static List<AmbitAskAgent.Request> questions(Integer count) {
        List<AmbitAskAgent.Request> requests = new List<AmbitAskAgent.Request>();
        for (Integer i = 0; i < count; i++) {
            AmbitAskAgent.Request request = new AmbitAskAgent.Request();
            request.agentId = 'AGENT_ID';
            request.message = 'Summarise this case.';
            requests.add(request);
        }
        return requests;
    }

    private static String completed(Integer count) {
        List<String> results = new List<String>();
        for (Integer i = 0; i < count; i++) {
            results.add('{"status": "COMPLETED", "outputs": [], "reply": "' + i + '"}');
        }
        return '{"results": [' + String.join(results, ',') + ']}';
    }
}
