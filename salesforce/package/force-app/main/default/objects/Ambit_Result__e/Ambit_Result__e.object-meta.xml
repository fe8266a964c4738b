<?xml version="1.0" encoding="UTF-8"?>
<CustomObject xmlns="http://soap.sforce.com/2006/04/metadata">
    <deploymentStatus>Deployed</deploymentStatus>
    <description>A result that came after Ask Agent stopped waiting. It may arrive more than once.</description>
    <eventType>HighVolume</eventType>
    <label>Ambit Result</label>
    <pluralLabel>Ambit Results</pluralLabel>
    <publishBehavior>PublishImmediately</publishBehavior>
</CustomObject>
