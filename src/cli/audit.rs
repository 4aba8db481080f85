//! `evictguard audit`.

use std::path::PathBuf;

use super::Exit;
use super::cluster::{ClusterArgs, object_name};
use super::output::{self, Format, OutputArgs};
use crate::audit::{self, Inventory, Report, Scope, Severity, Verdict, Waiver, patch, promote};
use crate::config::yaml;
use crate::model::selector::Selector;
use crate::model::text::printable;

#[derive(clap::Args)]
pub struct Args {
    /// Audit manifests in place of a cluster: a file, a directory, or - for standard input. May be repeated
    #[arg(short, long, value_name = "PATH")]
    filename: Vec<PathBuf>,
    /// Only this namespace, which is also that of manifests that name none [default: all]
    #[arg(short, long, value_parser = object_name)]
    namespace: Option<String>,
    /// Only workloads whose pods match this label selector
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// Print the fixes as a shell script of kubectl patch commands
    #[arg(long)]
    patch: bool,
    /// Print an admission policy that gives networking pods a critical class as they are created. It is for the
    /// cluster's version of that API, or for the one named
    #[arg(long, value_name = "VERSION", require_equals = true, value_parser = promote::VERSIONS)]
    #[arg(conflicts_with_all = ["patch", "filename", "namespace", "selector"])]
    policy: Option<Option<String>>,
    /// Accept a finding, everywhere or for one workload. May be repeated
    #[arg(long, value_name = "ID[:[NAMESPACE/]NAME]", value_delimiter = ',')]
    waive: Vec<Waiver>,
    /// Exit with 1 on a finding of this severity or above
    #[arg(long, value_enum, default_value = "error", value_name = "SEVERITY")]
    fail_on: Severity,
    /// Assume that cluster-autoscaler is in use, even if no sign of it is seen
    #[arg(long)]
    autoscaler: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub(super) fn run(args: Args) -> anyhow::Result<Exit> {
    let protect = args.cluster.protect()?;
    if let Some(version) = args.policy {
        let version = version.map_or_else(|| args.cluster.target.run(promote::served_version).map(String::from), Ok)?;
        return print_policy(&promote::manifest(&version, &protect), &args.output);
    }
    let mut inventory =
        Inventory::new(Scope { namespace: args.namespace, selector: args.selector.unwrap_or_default(), protect });
    if args.autoscaler {
        inventory.suspect_autoscaler();
    }
    if args.filename.is_empty() {
        args.cluster.target.run(async |cluster| audit::live::read(cluster, &mut inventory).await)?;
    } else {
        audit::manifests::read(&args.filename, &mut inventory)?;
    }

    let report = audit::judge(&inventory, &args.waive);
    match (args.patch, args.output.output) {
        (false, _) => args.output.print(&report, text)?,
        (true, Format::Json) => args.output.print(&patch::patches(&report), |_| String::new())?,
        (true, Format::Text) => output::print(&patch::script(&report, &kubectl_flags(&args.cluster)))?,
    }
    match &inventory.unjudged[..] {
        _ if report.findings().any(|finding| finding.severity >= args.fail_on) => Ok(Exit::Findings),
        [] => Ok(Exit::Fine),
        [first, ..] => anyhow::bail!("some of the input was not judged: {first}"),
    }
}

fn print_policy(manifest: &str, output: &OutputArgs) -> anyhow::Result<Exit> {
    if output.output == Format::Json {
        let list =
            serde_json::json!({"apiVersion": "v1", "kind": "List", "items": yaml::documents(manifest, "the policy")?});
        output.print(&list, |_| String::new())?;
    } else {
        output::print(manifest)?;
    }
    Ok(Exit::Fine)
}

/// The patches must go to the cluster that was audited.
fn kubectl_flags(cluster: &ClusterArgs) -> Vec<String> {
    let kubeconfig = cluster.target.kubeconfig.iter().map(|path| format!("--kubeconfig={}", path.display()));
    kubeconfig.chain(cluster.target.context.iter().map(|name| format!("--context={name}"))).collect()
}

fn text(report: &Report) -> String {
    let mut rows: Vec<_> = report.workloads.iter().map(row).collect();
    if !rows.is_empty() {
        rows.insert(0, "NAMESPACE\tWORKLOAD\tGUARD PROTECTS\tKUBELET EVICTS\tFINDINGS".into());
        rows.push(String::new());
    }
    let mut lines = Vec::new();
    for workload in report.workloads.iter().filter(|workload| !workload.findings.is_empty()) {
        let audit::Identity { namespace, name, kind } = &workload.identity;
        let source = workload.source.as_ref().map(|source| format!(" ({source})")).unwrap_or_default();
        lines.push(format!("{kind} {namespace}{}{name}{source}", if namespace.is_empty() { "" } else { "/" }));
        for finding in &workload.findings {
            lines.push(format!("  {} {}: {}", finding.severity, finding.id, finding.why));
            lines.push(format!("    fix: {}", finding.fix));
        }
        lines.push(String::new());
    }
    lines.extend(report.notes.iter().map(|note| format!("note: {note}")));
    let count = |severity| report.findings().filter(|finding| finding.severity == severity).count();
    let waived: usize = report.workloads.iter().map(|workload| workload.waived.len()).sum();
    let [errors, warnings, info] = [Severity::Error, Severity::Warning, Severity::Info].map(count);
    lines.push(format!("errors: {errors}, warnings: {warnings}, info: {info}, waived: {waived}"));
    rows.into_iter().chain(lines.iter().map(|line| printable(line))).map(|line| line + "\n").collect()
}

fn row(workload: &Verdict) -> String {
    let audit::Identity { namespace, name, kind } = &workload.identity;
    let cells = [
        if namespace.is_empty() { "-" } else { namespace },
        &format!("{}/{name}", kind.to_lowercase()),
        workload.protection.as_deref().unwrap_or("no"),
        if workload.kubelet_exempt { "never" } else { "under pressure" },
        &workload.findings.len().to_string(),
    ];
    cells.map(printable).join("\t")
}
