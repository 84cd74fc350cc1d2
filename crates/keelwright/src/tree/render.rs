//! The rows of a tree, and the flags that choose them.

use std::fmt::Write;

use clap::builder::styling::{AnsiColor, Style};
use jiff::Timestamp;
use keelwright_status::{Status, Tree, TreeNode, TreeRole};

const HEADINGS: [&str; 7] = ["NAME", "AVAILABLE", "UP TO DATE", "STATUS", "REASON", "AGE", "MESSAGE"];
const STATUS_COLUMN: usize = 3;
/// The whole of a message that matters is repeated below the table.
const LONGEST_MESSAGE: usize = 80;

/// What a tree shows, beyond the objects that users usually care about.
#[derive(Default, clap::Args)]
pub(crate) struct Layout {
    /// Show all conditions of these objects: `all`, or kinds and Kind/name, separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub(super) show_conditions: Vec<String>,
    /// Show MachineSets
    #[arg(long)]
    pub(super) show_machinesets: bool,
    /// Show the ClusterResourceSets that apply to the cluster
    #[arg(long)]
    pub(super) show_resourcesets: bool,
    /// Show infrastructure and bootstrap templates
    #[arg(long)]
    pub(super) show_templates: bool,
    /// Show each Machine's infrastructure and bootstrap config
    #[arg(long)]
    pub(super) echo: bool,
    /// Show neighbouring Machines in the same state as one row
    #[arg(long, value_name = "BOOL", default_value_t = true, default_missing_value = "true")]
    #[arg(action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true)]
    pub(super) grouping: bool,
}

/// One line of the table.
#[derive(Default)]
pub(crate) struct Row {
    branches: String,
    pub(crate) name: String,
    available: String,
    up_to_date: String,
    status: String,
    style: Style,
    reason: String,
    created: Option<Timestamp>,
    message: String,
}

impl Layout {
    pub(crate) fn grouped() -> Self {
        Self { grouping: true, ..Self::default() }
    }

    pub(crate) fn rows(&self, tree: &Tree) -> Vec<Row> {
        let mut rows = vec![Row { name: format!("Cluster/{}", tree.title()), ..Row::of(&tree.cluster) }];
        self.add_rows_below(&tree.cluster, "", &mut rows);
        rows
    }

    fn add_rows_below(&self, node: &TreeNode, indent: &str, rows: &mut Vec<Row>) {
        let children = self.visible_children(node);
        let stem = format!("{indent}{}", if children.is_empty() { "    " } else { "│   " });
        if self.shows_conditions_of(node) {
            rows.extend(node.conditions.iter().map(|condition| Row {
                branches: stem.clone(),
                name: condition.type_.clone(),
                status: format!("{:?}", condition.status),
                reason: condition.reason.clone(),
                created: condition.last_transition_time.as_ref().map(|time| time.0),
                message: condition.message.clone(),
                ..Row::default()
            }));
        }

        let mut groups = children.chunk_by(|a, b| self.are_grouped(a, b)).peekable();
        while let Some(group @ [first, ..]) = groups.next() {
            let (branch, below) = if groups.peek().is_some() { ("├─", "│ ") } else { ("└─", "  ") };
            let mut row = Row { branches: format!("{indent}{branch}"), ..Row::of(first) };
            if group.len() > 1 {
                row.name = format!("{} Machines", group.len());
                row.created = group.iter().filter_map(|machine| machine.created).max();
            }
            rows.push(row);
            self.add_rows_below(first, &format!("{indent}{below}"), rows);
        }
    }

    /// The children of a hidden node take its place.
    fn visible_children<'a>(&self, node: &'a TreeNode) -> Vec<&'a TreeNode> {
        let is_visible = |child: &TreeNode| match child.role {
            TreeRole::MachineSet => self.show_machinesets || node.role == TreeRole::Cluster,
            TreeRole::MachinePart => self.echo,
            TreeRole::Template => self.show_templates,
            TreeRole::ResourceSet => self.show_resourcesets,
            _ => true,
        };
        let visible = node.children.iter().flat_map(|child| {
            let is_shown = is_visible(child) || self.shows_conditions_of(child);
            if is_shown { vec![child] } else { self.visible_children(child) }
        });
        visible.collect()
    }

    fn shows_conditions_of(&self, node: &TreeNode) -> bool {
        let names = ["all".to_owned(), node.kind.clone(), node.id()];
        let is_named = |wanted: &String| names.iter().any(|name| name.eq_ignore_ascii_case(wanted));
        node.status.is_some() && self.show_conditions.iter().any(is_named)
    }

    fn are_grouped(&self, a: &TreeNode, b: &TreeNode) -> bool {
        let is_bare = |node: &TreeNode| {
            node.role == TreeRole::Machine
                && !self.shows_conditions_of(node)
                && self.visible_children(node).is_empty()
        };
        let state = |node: &TreeNode| (node.status, Row::of(node).reason);
        self.grouping && is_bare(a) && is_bare(b) && state(a) == state(b)
    }
}

impl Row {
    fn of(node: &TreeNode) -> Self {
        let colour = node.status.map(|status| match status {
            Status::Available | Status::Ready => AnsiColor::Green,
            Status::Missing => AnsiColor::Red,
            _ => AnsiColor::Yellow,
        });
        // A Machine's parts are usually hidden, so it shows the message of the one that it waits for.
        let mut parts = node.children.iter().filter(|child| child.role == TreeRole::MachinePart);
        let shown = parts.find(|part| part.explains(&node.message)).unwrap_or(node);
        Self {
            branches: String::new(),
            name: node.id(),
            available: node.replicas.map(|r| format!("{}/{}", r.available, r.desired)).unwrap_or_default(),
            up_to_date: node.replicas.map(|r| format!("{}/{}", r.up_to_date, r.desired)).unwrap_or_default(),
            status: node.status.map(|status| format!("{status:?}")).unwrap_or_default(),
            style: colour.map(AnsiColor::on_default).unwrap_or_default(),
            reason: shown.reason.clone(),
            created: node.created,
            message: shown.message.clone(),
        }
    }

    /// The state in a few words.
    pub(crate) fn summary(&self, colour: bool) -> String {
        let style = if colour { self.style } else { Style::new() };
        let counts = if self.available.is_empty() { String::new() } else { format!(" {}", self.available) };
        let message = printable(self.message.lines().next().unwrap_or_default());
        let colon = if message.is_empty() { "" } else { ": " };
        format!("{style}{}{style:#}{counts}{colon}{message}", self.status)
    }

    /// Names and summaries alone, which leaves room for the messages on a narrow terminal.
    pub(crate) fn outline(rows: &[Self], colour: bool) -> Vec<String> {
        let width = rows.iter().map(|row| row.label().chars().count()).max().unwrap_or_default();
        rows.iter().map(|row| format!("{:width$}  {}", row.label(), row.summary(colour))).collect()
    }

    fn label(&self) -> String {
        format!("{}{}", self.branches, self.name)
    }

    /// Lines with aligned columns, under their headings.
    pub(crate) fn table(rows: &[Self], now: Timestamp, colour: bool) -> Vec<String> {
        let headings = (HEADINGS.map(String::from), Style::new());
        let lines: Vec<_> =
            [headings].into_iter().chain(rows.iter().map(|row| (row.cells(now), row.style))).collect();
        let mut widths = [0; HEADINGS.len()];
        for (cells, _) in &lines {
            widths.iter_mut().zip(cells).for_each(|(width, cell)| *width = cell.chars().count().max(*width));
        }
        let lines = lines.into_iter().map(|(cells, style)| {
            let mut line = String::new();
            for (column, (cell, width)) in cells.iter().zip(widths).enumerate() {
                let style = if colour && column == STATUS_COLUMN { style } else { Style::new() };
                let _ = write!(line, "{style}{cell:width$}{style:#}  ");
            }
            line.trim_end().to_owned()
        });
        lines.collect()
    }

    fn cells(&self, now: Timestamp) -> [String; HEADINGS.len()] {
        let mut message = printable(self.message.lines().next().unwrap_or_default());
        message = message.chars().take(LONGEST_MESSAGE).collect();
        if message.chars().count() < self.message.trim_end().chars().count() {
            message.push('…');
        }
        [
            self.label(),
            self.available.clone(),
            self.up_to_date.clone(),
            self.status.clone(),
            printable(&self.reason),
            self.created.map(|created| age(now.duration_since(created).as_secs())).unwrap_or_default(),
            message,
        ]
    }
}

/// The table, and below it what the cluster is waiting for.
pub(crate) fn render(tree: &Tree, layout: &Layout, now: Timestamp, colour: bool) -> String {
    format!("{}\n\n{}", Row::table(&layout.rows(tree), now, colour).join("\n"), waiting_summary(tree))
}

pub(crate) fn waiting_summary(tree: &Tree) -> String {
    if tree.waiting_for.is_empty() {
        return format!("Cluster {} is available, and waiting for nothing.", tree.title());
    }
    let blockers = tree.waiting_for.iter().map(|blocker| {
        let lines: Vec<_> = blocker.message.lines().map(printable).collect();
        format!("\n  {}: {}", blocker.object, lines.join("\n      "))
    });
    format!("Cluster {} is waiting for:{}", tree.title(), blockers.collect::<String>())
}

/// Messages can hold a node's output, which must not drive the user's terminal.
fn printable(line: &str) -> String {
    line.replace(char::is_control, " ")
}

pub(super) fn age(seconds: i64) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, 's'));
    format!("{}{unit}", seconds.max(0) / length)
}
