/** `POST /v1/invocations`. The inner classes are its JSON, member for member. */
public inherited sharing class AmbitInvocations {
    private static final Integer MOST_REQUESTS = 200;
    /** The requests, their JSON and the reply must all fit in Apex's 6 MB heap. */
    private static final Integer MOST_BYTES = 2000000;
    private static final Integer MOST_WAIT_SECONDS = 110;
    /** Allowed to each callout on top of its wait. */
    private static final Integer MARGIN_SECONDS = 10;

    public class Batch {
        public Integer waitSeconds;
        public List<Invocation> requests;
    }

    public class Invocation {
        public String agentId;
        public String message;
        public String groupKey;
        public String conversationId;
        public String recordId;
        public String idempotencyKey;
        public List<OutputSpec> outputs;
        public Boolean callback;
    }

    public class OutputSpec {
        public String name;
        public String type;
        public String description;
        public List<String> choices;
    }

    public class Reply {
        public List<Outcome> results;
    }

    public class Outcome {
        public String runId;
        public String conversationId;
        public String recordId;
        public String status;
        public String reply;
        public String error;
        public String errorCode;
        public List<OutputValue> outputs;
    }

    public class OutputValue {
        public String name;
        public String type;
        public String textValue;
        public Decimal numberValue;
        public Boolean booleanValue;
    }

    /** Why the server would refuse a whole batch for holding this request, or null. */
    public static String flaw(Invocation request) {
        if (String.isBlank(request.agentId) || String.isBlank(request.message)) {
            return 'An agent Id and a message are required.';
        }
        return bytes(request) > MOST_BYTES ? 'The message is too long.' : null;
    }

    /** Gives an outcome for each request, in order. Up to 200 take one callout; more, or over 2 MB, share the wait. */
    public static List<Outcome> send(List<Invocation> requests, Integer waitSeconds) {
        List<Outcome> outcomes = new List<Outcome>();
        List<Batch> batches = split(requests);
        for (Integer i = 0; i < batches.size(); i++) {
            Integer share = AmbitClient.remainingMs() / 1000 / (batches.size() - i) - MARGIN_SECONDS;
            Integer asked = Math.min(waitSeconds, MOST_WAIT_SECONDS) / batches.size();
            batches[i].waitSeconds = Math.max(0, Math.min(asked, share));
            outcomes.addAll(post(batches[i]));
        }
        return outcomes;
    }

    private static List<Outcome> post(Batch sent) {
        Integer timeoutMs = (sent.waitSeconds + MARGIN_SECONDS) * 1000;
        String body = AmbitClient.post('/v1/invocations', JSON.serialize(sent, true), timeoutMs);
        List<Outcome> results;
        try {
            results = ((Reply) JSON.deserialize(body, Reply.class))?.results;
        } catch (JSONException cause) {
            throw AmbitClient.notAmbit();
        }
        if (results == null || results.size() != sent.requests.size()) {
            throw AmbitClient.notAmbit();
        }
        return results;
    }

    private static List<Batch> split(List<Invocation> requests) {
        List<Batch> batches = new List<Batch>();
        Batch current;
        Integer used = 0;
        for (Invocation request : requests) {
            Integer size = bytes(request);
            if (current == null || current.requests.size() == MOST_REQUESTS || used + size > MOST_BYTES) {
                current = new Batch();
                current.requests = new List<Invocation>();
                batches.add(current);
                used = 0;
            }
            current.requests.add(request);
            used += size;
        }
        return batches;
    }

    private static Integer bytes(Invocation request) {
        return Blob.valueOf(JSON.serialize(request, true)).size();
    }
}
