/** The "Read Agent Outputs" action: gives a late result the typed answers that "Ask Agent" gives a prompt one. */
public with sharing class AmbitReadOutputs {
    public class Request {
        @InvocableVariable(label='Outputs' description='The Outputs field of an Ambit Result event.')
        public String outputs;
    }

    public class Answers {
        @InvocableVariable(label='Text Answer')
        public String textAnswer;
        @InvocableVariable(label='Number Answer')
        public Decimal numberAnswer;
        @InvocableVariable(label='Yes or No Answer')
        public Boolean yesNoAnswer;
        @InvocableVariable(label='Choice Answer')
        public String choiceAnswer;
        @InvocableVariable(label='Error' description='Set if the outputs could not be read.')
        public String error;
    }

    @InvocableMethod(label='Read Agent Outputs' description='Reads the typed answers of an Ambit Result event.' category='Ambit')
    public static List<Answers> read(List<Request> requests) {
        List<Answers> results = new List<Answers>();
        for (Request asked : requests) {
            results.add(parse(asked.outputs));
        }
        return results;
    }

    public static Answers byType(List<AmbitInvocations.OutputValue> outputs) {
        Answers typed = new Answers();
        if (outputs == null) {
            return typed;
        }
        for (AmbitInvocations.OutputValue value : outputs) {
            switch on value.type {
                when 'TEXT' {
                    typed.textAnswer = value.textValue;
                }
                when 'NUMBER' {
                    typed.numberAnswer = value.numberValue;
                }
                when 'BOOLEAN' {
                    typed.yesNoAnswer = value.booleanValue;
                }
                when 'CHOICE' {
                    typed.choiceAnswer = value.textValue;
                }
            }
        }
        return typed;
    }

    private static Answers parse(String outputs) {
        if (String.isBlank(outputs)) {
            return new Answers();
        }
        try {
            return byType((List<AmbitInvocations.OutputValue>) JSON.deserialize(outputs, List<AmbitInvocations.OutputValue>.class));
        } catch (JSONException cause) {
            Answers none = new Answers();
            none.error = 'The outputs could not be read: ' + cause.getMessage();
            return none;
        }
    }
}
