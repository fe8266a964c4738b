/**
 * The "Ask Agent" action. The Flow is the host: the record and group that it names are trusted. No permission set
 * grants this class, since that would also let a user call it through the REST API with any record.
 */
public with sharing class AmbitAskAgent {
    private static final Integer DEFAULT_WAIT_SECONDS = 30;

    public class Request {
        @InvocableVariable(label='Agent Id' required=true)
        public String agentId;
        @InvocableVariable(label='Message' required=true)
        public String message;
        @InvocableVariable(label='Record Id' description='Bound as sfdc_record_id, and returned with a late result.')
        public String recordId;
        @InvocableVariable(label='Group Key' description='Requests with the same key share one memory.')
        public String groupKey;
        @InvocableVariable(label='Conversation Id' description='Continues a conversation. Empty starts a new one.')
        public String conversationId;
        @InvocableVariable(label='Idempotency Key' description='The same request with the same key gives the same run.')
        public String idempotencyKey;
        @InvocableVariable(label='Wait Seconds' description='0 to 110, and 30 if empty. A batch waits for its longest.')
        public Integer waitSeconds;
        @InvocableVariable(label='Publish Late Result' description='A result that misses the wait arrives as an Ambit Result event.')
        public Boolean callback;
        @InvocableVariable(label='Text Question' description='What Text Answer should hold.')
        public String textQuestion;
        @InvocableVariable(label='Number Question' description='What Number Answer should hold.')
        public String numberQuestion;
        @InvocableVariable(label='Yes or No Question' description='What Yes or No Answer should hold.')
        public String yesNoQuestion;
        @InvocableVariable(label='Choice Question' description='What Choice Answer should hold.')
        public String choiceQuestion;
        @InvocableVariable(label='Choices' description='2 to 20, separated by semicolons.')
        public String choices;
    }

    public class Result {
        @InvocableVariable(label='Status' description='COMPLETED, FAILED, CANCELLED, REJECTED, QUEUED, RUNNING or WAITING.')
        public String status;
        @InvocableVariable(label='Is Pending' description='The run goes on, or waits for an approval.')
        public Boolean isPending;
        @InvocableVariable(label='Reply')
        public String reply;
        @InvocableVariable(label='Error')
        public String error;
        @InvocableVariable(label='Error Code')
        public String errorCode;
        @InvocableVariable(label='Run Id')
        public String runId;
        @InvocableVariable(label='Conversation Id')
        public String conversationId;
        @InvocableVariable(label='Record Id')
        public String recordId;
        @InvocableVariable(label='Text Answer')
        public String textAnswer;
        @InvocableVariable(label='Number Answer')
        public Decimal numberAnswer;
        @InvocableVariable(label='Yes or No Answer')
        public Boolean yesNoAnswer;
        @InvocableVariable(label='Choice Answer')
        public String choiceAnswer;
    }

    /** One request's failure is its result, and spares the rest. Only a failure of the whole call is a fault. */
    @InvocableMethod(label='Ask Agent' description='Sends a message to an Ambit agent.' category='Ambit' callout=true)
    public static List<Result> ask(List<Request> requests) {
        List<Result> results = new List<Result>();
        List<AmbitInvocations.Invocation> invocations = new List<AmbitInvocations.Invocation>();
        List<Result> awaited = new List<Result>();
        Integer waitSeconds = 0;
        for (Request asked : requests) {
            Result answer = new Result();
            answer.recordId = asked.recordId;
            answer.isPending = false;
            results.add(answer);

            AmbitInvocations.Invocation invocation = toInvocation(asked);
            answer.error = AmbitInvocations.flaw(invocation);
            if (answer.error != null) {
                answer.status = 'REJECTED';
                answer.errorCode = 'INVALID';
                continue;
            }
            invocations.add(invocation);
            awaited.add(answer);
            waitSeconds = Math.max(waitSeconds, asked.waitSeconds == null ? DEFAULT_WAIT_SECONDS : asked.waitSeconds);
        }

        List<AmbitInvocations.Outcome> outcomes = AmbitInvocations.send(invocations, waitSeconds);
        for (Integer i = 0; i < outcomes.size(); i++) {
            fill(awaited[i], outcomes[i]);
        }
        return results;
    }

    private static AmbitInvocations.Invocation toInvocation(Request asked) {
        AmbitInvocations.Invocation invocation = new AmbitInvocations.Invocation();
        invocation.agentId = asked.agentId?.trim();
        invocation.message = asked.message;
        invocation.groupKey = presence(asked.groupKey);
        invocation.conversationId = presence(asked.conversationId);
        invocation.recordId = presence(asked.recordId);
        invocation.idempotencyKey = presence(asked.idempotencyKey);
        invocation.callback = asked.callback == true;
        invocation.outputs = new List<AmbitInvocations.OutputSpec>();
        addOutput(invocation, 'text', 'TEXT', asked.textQuestion, null);
        addOutput(invocation, 'number', 'NUMBER', asked.numberQuestion, null);
        addOutput(invocation, 'yes_no', 'BOOLEAN', asked.yesNoQuestion, null);
        addOutput(invocation, 'choice', 'CHOICE', asked.choiceQuestion, splitChoices(asked.choices));
        return invocation;
    }

    private static void addOutput(AmbitInvocations.Invocation invocation, String name, String kind, String question, List<String> choices) {
        if (String.isBlank(question) && choices == null) {
            return;
        }
        AmbitInvocations.OutputSpec spec = new AmbitInvocations.OutputSpec();
        spec.name = name;
        spec.type = kind;
        spec.description = presence(question);
        spec.choices = choices;
        invocation.outputs.add(spec);
    }

    private static List<String> splitChoices(String joined) {
        if (String.isBlank(joined)) {
            return null;
        }
        List<String> choices = new List<String>();
        for (String choice : joined.split(';')) {
            if (String.isNotBlank(choice)) {
                choices.add(choice.trim());
            }
        }
        return choices;
    }

    private static void fill(Result answer, AmbitInvocations.Outcome outcome) {
        answer.status = outcome.status;
        answer.isPending = new Set<String>{ 'QUEUED', 'RUNNING', 'WAITING' }.contains(outcome.status);
        answer.reply = outcome.reply;
        answer.error = outcome.error;
        answer.errorCode = outcome.errorCode;
        answer.runId = outcome.runId;
        answer.conversationId = outcome.conversationId;

        AmbitReadOutputs.Answers typed = AmbitReadOutputs.byType(outcome.outputs);
        answer.textAnswer = typed.textAnswer;
        answer.numberAnswer = typed.numberAnswer;
        answer.yesNoAnswer = typed.yesNoAnswer;
        answer.choiceAnswer = typed.choiceAnswer;
    }

    /** A Flow passes an empty text where it has no value. */
    private static String presence(String value) {
        return String.isBlank(value) ? null : value;
    }
}
