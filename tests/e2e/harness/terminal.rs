//! `lbctl` in a real terminal.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use super::{LBCTL, Lbd, eventually};

pub struct Terminal {
    child: Box<dyn Child + Send + Sync>,
    keyboard: Box<dyn Write + Send>,
    parser: Arc<Mutex<vt100::Parser>>,
    master: Box<dyn MasterPty + Send>,
}

impl Terminal {
    pub fn open(lbd: &Lbd, line: &str) -> Self {
        Self::run(lbd.program(LBCTL).args(line.split(' ')))
    }

    pub fn run(program: &std::process::Command) -> Self {
        let (rows, cols) = (30, 120);
        let pty =
            native_pty_system().openpty(PtySize { rows, cols, ..PtySize::default() }).unwrap();
        let mut command = CommandBuilder::new(program.get_program());
        command.args(program.get_args());
        program.get_envs().for_each(|(name, value)| command.env(name, value.unwrap()));
        command.env("TERM", "xterm");
        let parser = Arc::new(Mutex::new(vt100::Parser::new(
            rows.try_into().unwrap(),
            cols.try_into().unwrap(),
            0,
        )));
        let (mut output, shared) = (pty.master.try_clone_reader().unwrap(), parser.clone());
        let child = pty.slave.spawn_command(command).unwrap();
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut bytes) {
                shared.lock().unwrap().process(&bytes[..length]);
            }
        });
        Self { child, keyboard: pty.master.take_writer().unwrap(), parser, master: pty.master }
    }

    pub fn pid(&self) -> u32 {
        self.child.process_id().unwrap()
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for a line that `is_wanted`.
    #[track_caller]
    pub fn sees_line(&self, is_wanted: impl Fn(&str) -> bool) {
        eventually("the wanted line", || {
            let text = self.parser.lock().unwrap().screen().rows(0, 120).collect::<Vec<_>>();
            if text.iter().any(|line| is_wanted(line)) {
                "the wanted line".into()
            } else {
                text.join("\n")
            }
        });
    }

    /// Waits for a line with all of `words`.
    #[track_caller]
    pub fn sees(&self, words: &[&str]) {
        self.sees_line(|line| words.iter().all(|word| line.contains(word)));
    }

    /// Waits for the exit, asserts that the terminal is as it was found, and gives the exit code.
    #[track_caller]
    pub fn exits(mut self) -> u32 {
        eventually(true, || self.child.try_wait().unwrap().is_some());
        eventually((false, false, false, vt100::MouseProtocolMode::None), || {
            let screen = self.parser.lock().unwrap().screen().clone();
            (
                screen.alternate_screen(),
                screen.hide_cursor(),
                screen.bracketed_paste(),
                screen.mouse_protocol_mode(),
            )
        });
        assert!(format!("{:?}", self.master.get_termios().unwrap().local_flags).contains("ICANON"));
        self.child.wait().unwrap().exit_code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}
