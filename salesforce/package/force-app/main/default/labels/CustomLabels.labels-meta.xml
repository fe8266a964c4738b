<?xml version="1.0" encoding="UTF-8"?>
<CustomLabels xmlns="http://soap.sforce.com/2006/04/metadata">
    <labels>
        <fullName>Ambit_Server_Url</fullName>
        <language>en_US</language>
        <protected>false</protected>
        <shortDescription>The address at which browsers reach the Ambit server</shortDescription>
        <value>https://ambit.example.com</value>
    </labels>
</CustomLabels>
