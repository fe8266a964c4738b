/** Answers callouts from a queue, and keeps what was sent. */
@IsTest
public class AmbitServerMock implements HttpCalloutMock {
    public List<HttpRequest> requests = new List<HttpRequest>();
    private List<HttpResponse> responses = new List<HttpResponse>();

    public static AmbitServerMock install() {
        AmbitServerMock server = new AmbitServerMock();
        Test.setMock(HttpCalloutMock.class, server);
        return server;
    }

    public AmbitServerMock answer(Integer status, String body) {
        HttpResponse response = new HttpResponse();
        response.setStatusCode(status);
        response.setBody(body);
        responses.add(response);
        return this;
    }

    public AmbitServerMock answerField(String field) {
        return answer(200, '{"data": {"field": ' + field + '}}');
    }

    public HttpResponse respond(HttpRequest request) {
        requests.add(request);
        if (responses.isEmpty()) {
            throw new CalloutException('Read timed out');
        }
        return responses.remove(0);
    }

    public Map<String, Object> sent(Integer index) {
        return (Map<String, Object>) JSON.deserializeUntyped(requests[index].getBody());
    }

    /** Compares a request with the fixture that the repository's tests send to the real server. */
    public void assertSent(Integer index, String fixture, Id recordId) {
        String text = [SELECT Body FROM StaticResource WHERE Name = 'AmbitFixtures'].Body.toString();
        if (recordId != null) {
            text = text.replace('RECORD_ID', recordId);
        }
        Assert.areEqual(((Map<String, Object>) JSON.deserializeUntyped(text)).get(fixture), sent(index));
    }
}
