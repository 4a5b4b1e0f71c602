//! Finds the parts of its data that a template can read, without running it.

use crate::template::syntax::{Node, Operand, Pipeline, SourceFile, Template, Term};

/// Returns a path such as `.Cluster.metadata.name` for each place where `template` reaches into its
/// data. It can read whatever lies under one of these, and nothing else. The empty path is all of
/// the data.
///
/// Every other value in a template comes from one of these places. That includes the dot inside a
/// `with` or a `range`, and the dot of a template that it calls, so those need no path of their own.
pub(super) fn data_paths(template: &Template) -> Vec<String> {
    let mut finder = PathFinder {
        source: &template.source,
        paths: Vec::new(),
    };
    finder.visit_nodes(&template.body, Dot::Data);
    finder.paths
}

/// What `.` stands for at some place in a template.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Dot {
    Data,
    Other,
}

struct PathFinder<'a> {
    source: &'a SourceFile,
    paths: Vec<String>,
}

impl PathFinder<'_> {
    fn visit_nodes(&mut self, nodes: &[Node], dot: Dot) {
        for node in nodes {
            match node {
                Node::Action(pipeline) => self.visit_pipeline(pipeline, dot),
                Node::Conditional(conditional) => {
                    let inner = if conditional.sets_dot {
                        Dot::Other
                    } else {
                        dot
                    };
                    for branch in &conditional.branches {
                        self.visit_pipeline(&branch.condition, dot);
                        self.visit_nodes(&branch.body, inner);
                    }
                    self.visit_nodes(&conditional.else_body, dot);
                }
                Node::Range(range) => {
                    self.visit_pipeline(&range.pipeline, dot);
                    self.visit_nodes(&range.body, Dot::Other);
                    self.visit_nodes(&range.else_body, dot);
                }
                Node::Template(call) => {
                    if let Some(data) = &call.data {
                        self.visit_pipeline(data, dot);
                    }
                }
                Node::Text(_) | Node::Break | Node::Continue => {}
            }
        }
    }

    fn visit_pipeline(&mut self, pipeline: &Pipeline, dot: Dot) {
        for command in &pipeline.commands {
            self.visit_operand(&command.head, dot);
            for argument in &command.arguments {
                self.visit_operand(argument, dot);
            }
        }
    }

    fn visit_operand(&mut self, operand: &Operand, dot: Dot) {
        let starts_at_data = match &operand.term {
            Term::Dot => dot == Dot::Data,
            Term::Variable(name) => self.source.slice(*name) == b"$",
            Term::Pipeline(pipeline) => return self.visit_pipeline(pipeline, dot),
            Term::Nil | Term::Literal(_) | Term::Number(_) | Term::Function(_) => false,
        };
        if starts_at_data {
            let fields = self.source.slice(operand.fields);
            self.paths
                .push(String::from_utf8_lossy(fields).into_owned());
        }
    }
}
