//! Which calls wait for a person.

use ambit_salesforce::write::Edit;
use ambit_service::document::{Approvers, Autonomy, Document, Risk};
use ambit_service::runs::{Decision, Proposal, Standing, ToolCall};

use super::work::{Effect, Work};

fn level_asks(level: Autonomy, effect: Effect, risk: Risk) -> bool {
    match level {
        Autonomy::ApproveAll => true,
        Autonomy::ApproveChanges => effect == Effect::Outside || risk == Risk::High,
        Autonomy::ApproveHighRisk => risk == Risk::High,
        Autonomy::FullAuto => false,
    }
}

/// The run's revision and the deployed one each get their say, and the stricter wins.
pub(super) fn required(standing: &Standing, call: &ToolCall, work: &Work, has_earned: bool) -> Option<Proposal> {
    let (rules, documents) = (&standing.organization.settings, standing.documents());
    let risk_in = |document: &Document| {
        document.risk_overrides.iter().find(|given| given.tool == call.tool).map_or(work.risk, |given| given.risk)
    };
    let by_version = documents.iter().any(|document| {
        let is_excused = (work.is_unattended || has_earned) && document.autonomy != Autonomy::ApproveAll;
        (level_asks(document.autonomy, work.effect, risk_in(document)) && !is_excused)
            || (call.tool == "memory_save" && document.approve_notes)
    });
    // An upsert creates and updates, so a rule on either of those covers it.
    let is_named = |name: &String| {
        *name == call.tool || work.edits().iter().any(|edit| *name == format!("salesforce_{}", edit.verb))
    };
    let by_organization =
        rules.always_ask.iter().any(is_named) || level_asks(rules.most_autonomy, work.effect, work.risk);
    let by_doubt = work.effect == Effect::Outside && standing.conversation.row.uncertain;
    let why = match (by_doubt, by_organization, by_version) {
        (true, ..) => "An earlier change in this conversation has an unknown outcome, and this may repeat it.",
        (_, true, _) => "A rule of the organization asks for it.",
        (.., true) => "The version's autonomy asks for it.",
        _ => return None,
    };
    let all = |test: fn(&Document) -> bool| documents.iter().all(|document| test(document));
    Some(Proposal {
        call: call.clone(),
        risk: documents.iter().map(|document| risk_in(document)).max().unwrap_or(work.risk),
        edits: work.edits().to_vec(),
        why: why.to_owned(),
        admins_only: !all(|document| document.approvers == Approvers::Editors),
        requester_may_confirm: !by_organization && all(|document| document.requester_may_confirm),
        approve_on_timeout: !by_organization && !by_doubt && all(|document| document.approve_on_timeout),
        hours: standing.document.approval_hours,
    })
}

/// Whether the change as it would be made now is the one that the approver saw, on the records that they saw.
pub(super) fn still_stands(decision: &Decision, edits: &[Edit]) -> bool {
    let seen = &decision.proposal.edits;
    match decision.corrected {
        None => edits == seen,
        Some(_) => edits
            .iter()
            .all(|edit| seen.iter().all(|old| old.id.is_none() || old.id != edit.id || old.modified == edit.modified)),
    }
}
