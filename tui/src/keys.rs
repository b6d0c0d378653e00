//! One table of keys drives dispatch, the key bar and the help.

use ratatui::crossterm::event::KeyCode::{self, *};
use ratatui::crossterm::event::{KeyEvent, KeyModifiers};

use crate::item::Item;
use crate::model::Model;
use crate::screen::Screen;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    Step(isize),
    Leap(isize),
    Open,
    Back,
    Turn(isize),
    Filter,
    OnlyProblems,
    Problems,
    Log,
    Sort,
    Reverse,
    Config,
    Help,
    Quit,
    Change(Change),
}

/// The actions that change something. `--read-only` disables them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Drain,
    Enable,
    Disable,
    Weight,
    New,
    NewListener,
    NewRoute,
    Promote,
    Abort,
    Edit,
    Delete,
}

pub struct Binding {
    codes: &'static [KeyCode],
    pub keys: &'static str,
    /// The word in the key bar; empty for a key that is too obvious for it.
    pub word: &'static str,
    pub help: &'static str,
    pub act: Act,
}

const fn bind(
    codes: &'static [KeyCode],
    keys: &'static str,
    word: &'static str,
    help: &'static str,
    act: Act,
) -> Binding {
    Binding { codes, keys, word, help, act }
}

/// In the order of the key bar, which drops the last ones when it is short of room.
pub const BINDINGS: &[Binding] = &[
    bind(&[Enter, Right, Char('l')], "enter", "open", "open (also → l)", Act::Open),
    bind(&[Esc, Left, Char('h')], "esc", "back", "unfilter, or back (← h)", Act::Back),
    bind(&[Char('P')], "P", "promote", "promote a rollout", Act::Change(Change::Promote)),
    bind(&[Char('A')], "A", "abort", "roll a rollout back", Act::Change(Change::Abort)),
    bind(&[Char('p')], "p", "problems", "list every problem", Act::Problems),
    bind(&[Char('L')], "L", "log", "live log of the row", Act::Log),
    bind(&[Char('d')], "d", "drain", "drain a member", Act::Change(Change::Drain)),
    bind(&[Char('e')], "e", "enable", "enable; end a drain", Act::Change(Change::Enable)),
    bind(&[Char('x')], "x", "disable", "disable", Act::Change(Change::Disable)),
    bind(&[Char('w')], "w", "weight", "reweight a member", Act::Change(Change::Weight)),
    bind(&[Char('n')], "n", "new", "new pool, member, ...", Act::Change(Change::New)),
    bind(&[Char('r')], "r", "route", "new route in a listener", Act::Change(Change::NewRoute)),
    bind(&[Char('/')], "/", "filter", "filter", Act::Filter),
    bind(&[Char('!')], "!", "only bad", "only problems or failures", Act::OnlyProblems),
    bind(&[Char('E')], "E", "edit", "edit", Act::Change(Change::Edit)),
    bind(&[Char('D'), Delete], "D", "delete", "delete", Act::Change(Change::Delete)),
    bind(&[Char('N')], "N", "listener", "new listener", Act::Change(Change::NewListener)),
    bind(&[Char('s')], "s", "sort", "sort by the next column", Act::Sort),
    bind(&[Char('c')], "c", "config", "show the HAProxy config", Act::Config),
    bind(&[Char('S')], "S", "", "reverse the order", Act::Reverse),
    bind(&[Down, Char('j')], "↓ j", "", "down (or the wheel)", Act::Step(1)),
    bind(&[Up, Char('k')], "↑ k", "", "up", Act::Step(-1)),
    bind(&[PageDown, Char(' ')], "pgdn", "", "a page down (ctrl-f)", Act::Leap(1)),
    bind(&[PageUp], "pgup", "", "a page up (ctrl-b)", Act::Leap(-1)),
    bind(&[Home, Char('g')], "g", "", "first", Act::Step(isize::MIN)),
    bind(&[End, Char('G')], "G", "", "last", Act::Step(isize::MAX)),
    bind(&[Tab], "tab", "", "next view (or 1 to 6)", Act::Turn(1)),
    bind(&[BackTab], "S-tab", "", "previous view", Act::Turn(-1)),
    bind(&[Char('?')], "?", "", "this help", Act::Help),
    bind(&[Char('q')], "q", "", "quit (or ctrl-c)", Act::Quit),
];

pub fn lookup(key: KeyEvent) -> Option<Act> {
    match key.code {
        Char('f' | 'd') if key.modifiers == KeyModifiers::CONTROL => Some(Act::Leap(1)),
        Char('b' | 'u') if key.modifiers == KeyModifiers::CONTROL => Some(Act::Leap(-1)),
        _ if key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) => None,
        code => {
            BINDINGS.iter().find(|binding| binding.codes.contains(&code)).map(|binding| binding.act)
        }
    }
}

impl Act {
    /// Whether the key would do anything now.
    pub fn applies(self, model: &Model) -> bool {
        let (item, is_table) = (model.selected(), !matches!(model.page.screen, Screen::Config(_)));
        match self {
            Self::Open => model.screen_behind_selection().is_some(),
            Self::Back => !model.back_stack.is_empty() || model.page.is_narrowed(),
            Self::Config => item.and_then(|item| item.loadbalancer(&model.data)).is_some(),
            Self::Log => item.and_then(|item| item.loadbalancer(&model.data)).is_some(),
            Self::Problems => {
                !model.data.problems.is_empty() && model.page.screen != Screen::Problems
            }
            Self::OnlyProblems | Self::Sort | Self::Reverse => is_table,
            Self::Change(change) => {
                !model.data.options.read_only
                    && model.data.disconnected.is_none()
                    && change.applies(item, model)
            }
            _ => true,
        }
    }

    /// What to tell a user who presses a key that does not apply.
    pub fn excuse(self, model: &Model) -> Option<String> {
        let binding = BINDINGS.iter().find(|binding| binding.act == self)?;
        Some(match self {
            Self::Back => return None,
            Self::Problems if model.data.problems.is_empty() => "there are no problems".into(),
            Self::Change(_) if model.data.options.read_only => "the dashboard is read-only".into(),
            _ => format!(
                "{} ({}) does not apply here",
                binding.keys,
                binding.help.split(" (").next()?
            ),
        })
    }
}

impl Change {
    fn applies(self, item: Option<&Item>, model: &Model) -> bool {
        let member = item.and_then(|item| item.member(&model.data));
        let is_enabled = item.and_then(|item| item.is_enabled(&model.data));
        let is_draining = member.map(|member| member.spec.draining);
        match self {
            Self::Drain => is_draining == Some(false) && is_enabled == Some(true),
            Self::Enable => is_draining == Some(true) || is_enabled == Some(false),
            Self::Disable => is_enabled == Some(true),
            Self::Weight => member.is_some(),
            Self::New => !matches!(
                model.page.screen,
                Screen::Agents
                    | Screen::Events
                    | Screen::Config(_)
                    | Screen::PoolsOf(_)
                    | Screen::Problems
                    | Screen::Log(..)
            ),
            Self::NewRoute => matches!(item, Some(Item::Listener(_) | Item::Route(_))),
            Self::NewListener => {
                matches!(model.page.screen, Screen::Balancer(_))
                    || matches!(item, Some(Item::Lb(_)))
            }
            Self::Promote | Self::Abort => {
                item.and_then(|it| it.rolling_pool(&model.data)).is_some()
            }
            Self::Edit | Self::Delete => item.and_then(Item::resource).is_some(),
        }
    }
}
