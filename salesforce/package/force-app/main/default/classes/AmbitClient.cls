/** The one way to the server. The Named Credential holds its address, and signs for the running user. */
public inherited sharing class AmbitClient {
    private static final Integer TRANSACTION_MS = 120000;
    private static final Integer GRAPHQL_MS = 20000;

    private static Long spentMs = 0;

    private class Problem {
        public String message;
    }

    private class Problems {
        public List<Problem> errors;
    }

    /** What is left of the time that one transaction may spend on callouts. */
    public static Integer remainingMs() {
        return TRANSACTION_MS - spentMs.intValue();
    }

    /** Gives the body of a reply with status 200, and throws for any other. */
    public static String post(String path, String body, Integer timeoutMs) {
        if (remainingMs() <= 0) {
            throw new AmbitException('This transaction has used all of its time for callouts.');
        }
        HttpRequest request = new HttpRequest();
        request.setEndpoint('callout:Ambit' + path);
        request.setMethod('POST');
        request.setHeader('Content-Type', 'application/json');
        request.setTimeout(Math.min(timeoutMs, remainingMs()));
        request.setBody(body);

        HttpResponse response;
        Long started = System.currentTimeMillis();
        try {
            response = new Http().send(request);
        } catch (CalloutException cause) {
            throw new AmbitException('Ambit could not be reached: ' + cause.getMessage(), cause);
        } finally {
            spentMs += System.currentTimeMillis() - started;
        }
        if (response.getStatusCode() != 200) {
            throw new AmbitException(describe(response));
        }
        return response.getBody();
    }

    /** Runs an operation with one root field, and gives that field. Errors and user errors are thrown. */
    public static Object graphql(String query, Map<String, Object> variables) {
        String body = JSON.serialize(new Map<String, Object>{ 'query' => query, 'variables' => variables });
        Map<String, Object> reply;
        try {
            reply = (Map<String, Object>) JSON.deserializeUntyped(post('/graphql', body, GRAPHQL_MS));
        } catch (JSONException cause) {
            throw notAmbit();
        }
        throwFirst(reply.get('errors'));
        Object field = ((Map<String, Object>) reply.get('data')).values()[0];
        if (field instanceof Map<String, Object>) {
            throwFirst(((Map<String, Object>) field).get('userErrors'));
        }
        return field;
    }

    public static AmbitException notAmbit() {
        return new AmbitException('The reply is not one of Ambit\'s. Check the URL of the Named Credential.');
    }

    private static void throwFirst(Object errors) {
        List<Object> found = (List<Object>) errors;
        if (found != null && !found.isEmpty()) {
            throw new AmbitException((String) ((Map<String, Object>) found[0]).get('message'));
        }
    }

    private static String describe(HttpResponse response) {
        String summary = 'Ambit answered with HTTP ' + response.getStatusCode() + '.';
        if (response.getStatusCode() == 401) {
            return summary + ' Check that it trusts this org\'s issuer and certificate.';
        }
        if (String.isNotBlank(response.getHeader('Retry-After'))) {
            summary += ' Try again in ' + response.getHeader('Retry-After') + ' seconds.';
        }
        try {
            List<Problem> errors = ((Problems) JSON.deserialize(response.getBody(), Problems.class))?.errors;
            return errors == null || errors.isEmpty() ? summary : summary + ' ' + errors[0].message;
        } catch (JSONException fromProxy) {
            return summary;
        }
    }
}
