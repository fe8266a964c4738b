/** A failure whose message is fit to show to the person, or on a Flow's fault path. */
public class AmbitException extends Exception {
    /** Lightning hides the message of every other kind of exception. */
    public AuraHandledException forLightning() {
        AuraHandledException shown = new AuraHandledException(getMessage());
        shown.setMessage(getMessage());
        return shown;
    }
}
