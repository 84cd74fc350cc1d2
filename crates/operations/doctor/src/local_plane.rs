//! What is wrong with the local plane itself. None of it needs an API server that answers.

use keelwright_local_plane::{Examination, Subject};

use crate::Finding;

const STORAGE: &str = "plane-storage";
const CERTIFICATES: &str = "plane-certificates";
const PROCESSES: &str = "plane-processes";

pub const PLANE_CHECKS: [&str; 3] = [STORAGE, CERTIFICATES, PROCESSES];

pub fn plane_findings(Examination { status, problems, .. }: &Examination) -> Vec<Finding> {
    let subject = format!("The local plane in {}", status.home.display());
    let finding = |check, problem, remedy| Finding { check, subject: subject.clone(), problem, remedy };
    let mut findings = Vec::new();
    for found in problems {
        let check = match found.subject {
            Subject::Storage => STORAGE,
            Subject::Certificates => CERTIFICATES,
        };
        findings.push(finding(check, found.problem.clone(), found.remedy.clone()));
    }
    // A process fails for any of the problems above, and for want of a process before it.
    if findings.is_empty()
        && status.running
        && let Some(child) = status.children.iter().find(|child| !child.ready)
    {
        let cause = child.problem.as_deref().unwrap_or("it is starting");
        let problem = format!("Its {} is not ready: {cause}. Its log is {}", child.name, child.log.display());
        let remedy = "Run `keelwright plane start`, which restarts a plane that does not recover";
        findings.push(finding(PROCESSES, problem, remedy.into()));
    }
    findings
}
