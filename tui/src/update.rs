//! How each message changes the model. These functions do no I/O; they return effects instead.

use lbctl_api::link::Effect as Deployed;
use lbctl_api::mirror::Mirror;
use lbctl_api::model::{Kind, LbId, PoolId, ProblemKind};
use lbctl_api::rpc::methods::Verb;
use lbctl_api::rpc::{LogMatch, LogPage, Point, RolloutView, Update};
use lbctl_api::text::is_unprintable;
use lbctl_api::value::Timestamp;
use lbctl_api::{ErrorKind, Result};
use ratatui::crossterm::event::{
    Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseEventKind,
};
use ratatui::layout::Size;
use uuid::Uuid;

use crate::actions::{last_online, one_key};
use crate::columns::{self, Column};
use crate::item::Tone;
use crate::keys::{self, Act, Change};
use crate::log_lines::LogRequest;
use crate::model::{Model, Notice, Overlay};
use crate::page::Page;
use crate::request::Request;
use crate::screen::{Screen, TABS};
use crate::{forms, view};

pub enum Msg {
    Input(Event),
    /// The first update of a connection, which replaces all that was known.
    Connected(Box<Update>),
    Updated(Box<Update>),
    Disconnected {
        reason: String,
        now: Timestamp,
    },
    Rates(Uuid, Vec<Point>),
    Config(LbId, Result<String>),
    Log(Box<LogRequest>, Box<Result<LogPage>>),
    Rollout(Box<RolloutView>),
    Done {
        command: String,
        result: Result<Deployed>,
    },
    Quit,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Send(Request),
    FetchRates(LbId, Uuid),
    FetchConfig(LbId),
    FetchLog(Box<LogRequest>),
    FetchRollout(PoolId),
    Quit,
}

pub fn update(model: &mut Model, msg: Msg) -> Vec<Effect> {
    let mut effects = Vec::new();
    match msg {
        Msg::Quit => effects.push(Effect::Quit),
        Msg::Input(event) => effects.extend(model.input(event)),
        Msg::Connected(first) => {
            (model.data.mirror, model.data.disconnected, model.charted) =
                (Mirror::default(), None, None);
            model.data.events.clear();
            model.series.clear();
            model.apply_update(*first);
            effects.extend(model.rebuild_rows());
        }
        Msg::Updated(update) => {
            let is_resorted = !update.stats.is_empty() && model.page.sort.is_some();
            let is_volatile = matches!(model.page.screen, Screen::Agents | Screen::Problems);
            if model.apply_update(*update) || is_resorted || is_volatile {
                effects.extend(model.rebuild_rows());
            }
            effects.extend(model.poll());
        }
        Msg::Disconnected { reason, now } => {
            (model.data.disconnected, model.data.now) = (Some(reason), now)
        }
        Msg::Rates(id, mut points) => {
            if let Some(pushed) = model.series.get_mut(&id) {
                let fetched_until = points.last().map(|point| point.time);
                points.extend(pushed.iter().filter(|point| Some(point.time) > fetched_until));
                *pushed = points;
            }
        }
        Msg::Config(lb, text) if model.page.screen == Screen::Config(lb) => {
            model.config = Some(
                text.unwrap_or_else(|error| error.message).lines().map(String::from).collect(),
            );
        }
        Msg::Config(..) => {}
        Msg::Log(request, page) => {
            model.data.log.take(&request, *page);
            if matches!(model.page.screen, Screen::Log(..)) {
                effects.extend(model.rebuild_rows());
            }
        }
        Msg::Rollout(rollout) => model.data.rollout = Some(*rollout),
        Msg::Done { command, result } => model.conclude(command, result),
    }
    model.keep_selection_in_view();
    effects.extend(model.follow_selection());
    effects
}

impl Model {
    /// Rebuilds the rows, and finds the selected resource among them.
    fn rebuild_rows(&mut self) -> Option<Effect> {
        while !self.page.screen.exists(&self.data) {
            self.page = self.back_stack.pop().unwrap_or_else(|| Page::new(Screen::Balancers(None)));
        }
        let mut is_new_log = false;
        if let Screen::Log(lb, scope, _) = &self.page.screen {
            let text = self.page.filter.parse().ok().filter(|_| !self.page.filter.is_empty());
            is_new_log = self
                .data
                .log
                .want(*lb, LogMatch { text, failed: self.page.problems_only, ..*scope.clone() });
        }
        self.rows = self.page.rows(&self.data);
        // At the top of the log, the cursor stays on the newest row.
        let follows = !(self.page.screen.is_log() && self.page.index == 0);
        let found =
            self.rows.iter().position(|item| follows && Some(item) == self.page.selected.as_ref());
        self.select(found.unwrap_or(self.page.index));
        match self.page.screen {
            Screen::Config(lb) => Some(Effect::FetchConfig(lb)),
            _ => self.poll().filter(|_| is_new_log),
        }
    }

    /// Asks for what the subscription does not bring. Below the newest line, the log stands still.
    fn poll(&self) -> Option<Effect> {
        match self.page.screen {
            Screen::Log(..) if self.page.index > 0 => None,
            Screen::Log(..) => Some(Effect::FetchLog(self.data.log.next.clone()?.into())),
            _ => Some(Effect::FetchRollout(self.selected()?.rolling_pool(&self.data)?.id)),
        }
    }

    fn select(&mut self, index: usize) {
        self.page.index = index.min(self.rows.len().saturating_sub(1));
        self.page.selected = self.selected().cloned();
    }

    fn keep_selection_in_view(&mut self) {
        let (visible, index) = (view::visible_rows(self).max(1), self.page.index);
        self.page.top = match self.page.screen {
            Screen::Config(_) => {
                self.page.top.min(self.config_lines().len().saturating_sub(visible))
            }
            _ => self
                .page
                .top
                .min(self.rows.len().saturating_sub(visible))
                .clamp((index + 1).saturating_sub(visible), index),
        };
    }

    /// Keeps rate history only for the selected row and for the load balancers.
    fn follow_selection(&mut self) -> Option<Effect> {
        let part = self
            .selected()
            .and_then(|item| Some((item.loadbalancer(&self.data)?.id, item.stats_id()?)));
        let part = part.filter(|(lb, id)| lb.uuid() != *id);
        if part.map(|(_, id)| id) == self.charted {
            return None;
        }
        self.charted.take().map(|old| self.series.remove(&old));
        let (lb, id) = part?;
        self.series.insert(*self.charted.insert(id), Vec::new());
        Some(Effect::FetchRates(lb, id))
    }

    fn conclude(&mut self, command: String, result: Result<Deployed>) {
        if let Some(Overlay::Form(form)) = &mut self.overlay
            && form.is_sending
            && form.preview() == command
        {
            // Once a change is stored, its errors no longer belong in the form.
            match result
                .as_ref()
                .err()
                .filter(|error| !matches!(error.kind, ErrorKind::DeployFailed | ErrorKind::Timeout))
            {
                Some(error) => {
                    self.notice = None;
                    return form.refuse(error);
                }
                None => self.overlay = None,
            }
        }
        let result = match result {
            Ok(Deployed::Reload) => (Tone::Good, "✓ live, reloaded".into()),
            Ok(_) => (Tone::Good, "✓ live".into()),
            Err(error) => (Tone::Bad, format!("✗ {error}")),
        };
        self.notice = Some(Notice { command, result: Some(result) });
    }

    fn send(&mut self, request: Request) -> Option<Effect> {
        self.notice = Some(Notice { command: request.command.clone(), result: None });
        Some(Effect::Send(request))
    }

    fn input(&mut self, event: Event) -> Option<Effect> {
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => return self.key(key),
            Event::Resize(width, height) => self.size = Size::new(width, height),
            Event::Mouse(mouse)
                if self.overlay.is_none() && mouse.kind == MouseEventKind::ScrollDown =>
            {
                self.step(1)
            }
            Event::Mouse(mouse)
                if self.overlay.is_none() && mouse.kind == MouseEventKind::ScrollUp =>
            {
                self.step(-1)
            }
            // Anywhere else, pasted letters would be taken for commands.
            Event::Paste(text) => match &mut self.overlay {
                Some(Overlay::Form(form)) if !form.is_sending => form.focused()?.insert(&text),
                Some(Overlay::Filter) => return self.extend_filter(&text),
                _ => {}
            },
            _ => {}
        }
        None
    }

    fn extend_filter(&mut self, text: &str) -> Option<Effect> {
        let room = 255_usize.saturating_sub(self.page.filter.chars().count());
        self.page.filter.extend(text.chars().filter(|c| !is_unprintable(*c)).take(room));
        self.rebuild_rows()
    }

    fn key(&mut self, key: KeyEvent) -> Option<Effect> {
        if key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL {
            return Some(Effect::Quit);
        }
        match (self.overlay.take(), key.code) {
            (None, KeyCode::Char(digit @ '1'..='6')) => {
                self.open_tab(digit as usize - '1' as usize)
            }
            (None, _) => {
                let act = keys::lookup(key)?;
                let excuse = Some(act).filter(|act| !act.applies(self)).map(|act| act.excuse(self));
                self.notice.take_if(|notice| notice.command.is_empty());
                let Some(excuse) = excuse else { return self.act(act) };
                self.notice =
                    Some(Notice { command: String::new(), result: Some((Tone::Plain, excuse?)) });
                None
            }
            (Some(Overlay::Confirm { request, .. }), KeyCode::Char('y' | 'Y')) => {
                self.send(request)
            }
            (Some(Overlay::Help | Overlay::Confirm { .. }), _)
            | (Some(Overlay::Form(_)), KeyCode::Esc) => None,
            (Some(Overlay::Filter), KeyCode::Enter | KeyCode::Up | KeyCode::Down) => None,
            (Some(Overlay::Filter), KeyCode::Esc) => {
                self.page.filter.clear();
                self.rebuild_rows()
            }
            (Some(Overlay::Filter), code) => {
                self.overlay = Some(Overlay::Filter);
                if code == KeyCode::Backspace {
                    self.page.filter.pop();
                }
                self.extend_filter(
                    &code
                        .as_char()
                        .filter(|_| key.modifiers != KeyModifiers::CONTROL)
                        .map(String::from)
                        .unwrap_or_default(),
                )
            }
            (Some(Overlay::Form(mut form)), code) => {
                let request = match code {
                    _ if form.is_sending => None,
                    KeyCode::Enter => form.submit(),
                    _ => {
                        form.key(key);
                        None
                    }
                };
                let is_idling = |request: &&Request| {
                    request.method == Verb::Update.method(Kind::Member)
                        && request.params.get("weight").is_some_and(|weight| weight == "0")
                };
                if let Some((request, last)) = request
                    .as_ref()
                    .filter(is_idling)
                    .zip(self.selected().and_then(|item| last_online(item, &self.data)))
                {
                    self.overlay = Some(Overlay::Confirm {
                        question: format!("Give it no traffic?{last}"),
                        request: request.clone(),
                    });
                    return None;
                }
                self.overlay = Some(Overlay::Form(form));
                self.send(request?)
            }
        }
    }

    fn step(&mut self, rows: isize) {
        match self.page.screen {
            Screen::Config(_) => self.page.top = self.page.top.saturating_add_signed(rows),
            _ => self.select(self.page.index.saturating_add_signed(rows)),
        }
    }

    pub(crate) fn tab(&self) -> usize {
        let root = &self.back_stack.first().unwrap_or(&self.page).screen;
        TABS.iter().position(|(_, screen)| screen == root).unwrap_or(0)
    }

    fn open_tab(&mut self, index: usize) -> Option<Effect> {
        self.back_stack.clear();
        self.page = Page::new(TABS.get(index)?.1.clone());
        self.rebuild_rows()
    }

    fn descend(&mut self, screen: Screen) -> Option<Effect> {
        (self.config, self.data.log) = Default::default();
        let item = self.page.selected.as_ref();
        let problem = item.and_then(|item| item.problem(&self.data));
        let page = Page {
            selected: item.and_then(|item| item.subject(&self.data)).or(item.cloned()),
            problems_only: matches!(screen, Screen::Log(..))
                && problem.is_some_and(|it| it.kind == ProblemKind::RequestsFailing),
            ..Page::new(screen)
        };
        self.back_stack.push(std::mem::replace(&mut self.page, page));
        self.rebuild_rows()
    }

    fn act(&mut self, act: Act) -> Option<Effect> {
        match act {
            Act::Quit => return Some(Effect::Quit),
            Act::Change(change) => return self.change(change),
            Act::Open => return self.descend(self.screen_behind_selection()?),
            Act::Config => {
                return self.descend(Screen::Config(self.selected()?.loadbalancer(&self.data)?.id));
            }
            Act::Log => return self.descend(Screen::log_of(self.selected()?, &self.data)?),
            Act::Problems => return self.descend(Screen::Problems),
            Act::Turn(by) => {
                return self
                    .open_tab((self.tab() + TABS.len()).saturating_add_signed(by) % TABS.len());
            }
            Act::Step(rows) => self.step(rows),
            Act::Leap(pages) => self.step(pages * view::visible_rows(self).cast_signed()),
            Act::Help => self.overlay = Some(Overlay::Help),
            Act::Filter => self.overlay = Some(Overlay::Filter),
            Act::Back if self.page.is_narrowed() => {
                (self.page.filter, self.page.problems_only) = (String::new(), false)
            }
            Act::Back => self.page = self.back_stack.pop()?,
            Act::OnlyProblems => self.page.problems_only ^= true,
            Act::Reverse => self.page.reversed ^= true,
            Act::Sort => {
                let shown = columns::fit(&self.page.screen, view::table_width(self))
                    .into_iter()
                    .map(|(column, _)| column);
                let choices: Vec<_> = shown
                    .filter(|column| !matches!(column, Column::Status | Column::Trend))
                    .collect();
                let next = choices
                    .iter()
                    .position(|column| Some(*column) == self.page.sort)
                    .map_or(0, |now| now + 1);
                (self.page.sort, self.page.reversed) = (choices.get(next).copied(), false);
            }
        }
        if matches!(act, Act::Back | Act::OnlyProblems | Act::Reverse | Act::Sort) {
            self.rebuild_rows()
        } else {
            None
        }
    }

    fn change(&mut self, change: Change) -> Option<Effect> {
        self.overlay = Some(match change {
            Change::New => Overlay::Form(forms::new(self)?),
            Change::NewListener => Overlay::Form(forms::new_listener(self)?),
            Change::NewRoute => Overlay::Form(forms::new_route(self.selected()?, self)?),
            Change::Edit => Overlay::Form(forms::edit(self.selected()?, self)?),
            Change::Weight => Overlay::Form(forms::reweight(self.selected()?, self)?),
            _ => match one_key(change, self.selected()?, &self.data)? {
                (request, Some(question)) => Overlay::Confirm { question, request },
                (request, None) => return self.send(request),
            },
        });
        None
    }
}
