//! `evictguard validate`.

use std::time::Duration;

use super::Exit;
use super::cluster::{ClusterArgs, counted, duration, object_name, progress};
use super::output::OutputArgs;
use crate::model::selector::Selector;
use crate::model::text::printable;
use crate::validate::{self, Failure, Scope, Validation};

#[derive(clap::Args)]
pub struct Args {
    /// Also check pods of this priority class; may be repeated
    #[arg(long, value_name = "CLASS", value_delimiter = ',')]
    priority_class: Vec<String>,
    /// Check only this namespace; may be repeated
    #[arg(short, long, value_name = "NS", value_delimiter = ',', value_parser = object_name)]
    namespace: Vec<String>,
    /// Leave this namespace out; may be repeated
    #[arg(long, value_name = "NS", value_delimiter = ',', value_parser = object_name)]
    exclude_namespace: Vec<String>,
    /// Check only pods with these labels, and fail if there are none
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<Selector>,
    /// Also check pods with these labels, whatever their priority, and fail if there are none; may be repeated
    #[arg(long, value_name = "SELECTOR")]
    require: Vec<Selector>,
    /// Check only nodes with these labels
    #[arg(long, value_name = "SELECTOR")]
    node_selector: Option<Selector>,
    /// Keep trying for this long, such as 5m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub(super) fn run(args: Args) -> anyhow::Result<Exit> {
    let mut protect = args.cluster.protect()?;
    protect.priority_classes.extend(args.priority_class);
    let scope = Scope {
        protect,
        namespaces: args.namespace,
        excluded_namespaces: args.exclude_namespace,
        pods: args.selector.unwrap_or_default(),
        nodes: args.node_selector.unwrap_or_default(),
        required: args.require,
    };
    let mut progress = progress();
    let show = |attempt: &anyhow::Result<Validation>| {
        progress(attempt.as_ref().map_or_else(|error| format!("waiting: {error:#}"), waiting_for));
    };
    let limit = args.wait.unwrap_or_default();
    let validation = args.cluster.target.run(async |cluster| validate::wait(cluster, &scope, limit, show).await)?;
    args.output.print(&validation, text)?;
    Ok(if validation.ok { Exit::Fine } else { Exit::Findings })
}

fn waiting_for(validation: &Validation) -> String {
    let first = validation.failures.first().map(|failure| {
        let place = failure.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
        object(failure).map_or(failure.reason.clone(), |object| format!("{object}{place}: {}", failure.reason))
    });
    format!("waiting, {} left: {}", counted(validation.failures.len(), "failure"), first.unwrap_or_default())
}

fn object(failure: &Failure) -> Option<String> {
    Some(format!("{}/{}", failure.namespace.as_ref()?, failure.name.as_ref()?))
}

fn text(validation: &Validation) -> String {
    let mut text = String::new();
    if !validation.ok {
        text += "NODE\tPROBLEM\tOBJECT\tREASON\n";
        for failure in &validation.failures {
            let (node, object) = (failure.node.as_deref(), object(failure));
            let cells = [node, Some(failure.id.name()), object.as_deref(), Some(&failure.reason)];
            text += &(cells.map(|cell| printable(cell.unwrap_or("-"))).join("\t") + "\n");
        }
        text += "\n";
    }
    text.extend(validation.notes.iter().map(|note| format!("Note: {}.\n", printable(note))));
    let checked = format!("{} on {}", counted(validation.pods, "critical pod"), counted(validation.nodes, "node"));
    text + &match validation.failures.len() {
        0 => format!("OK: {checked}, all ready.\n"),
        failures => format!("FAILED: {}; checked {checked}.\n", counted(failures, "failure")),
    }
}
