//! Starts `dfjoin` in a scratch home folder, cut off from the user's settings and from AWS.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

pub struct Dfjoin {
    home: TempDir,
}

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Dfjoin {
    pub fn new() -> Self {
        Self {
            home: TempDir::new().unwrap(),
        }
    }

    /// The working directory of each run.
    pub fn dir(&self) -> &Path {
        self.home.path()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.dir().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_dfjoin"));
        command
            .args(args)
            .current_dir(self.dir())
            .env_clear()
            .env("HOME", self.dir())
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn run(&self, args: &[&str]) -> Outcome {
        Outcome::of(&mut self.command(args), "")
    }

    /// Runs quietly, with CSV output.
    pub fn csv(&self, args: &[&str]) -> Outcome {
        self.run(&[&["-q", "--format", "csv"], args].concat())
    }
}

impl Outcome {
    pub fn of(command: &mut Command, stdin: &str) -> Self {
        let mut child = command.spawn().unwrap();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(stdin.as_bytes())
            .unwrap();
        let output = child.wait_with_output().unwrap();
        Self {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Standard output of a run that succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Standard output of a run that failed, without a panic, and named `cause`.
    #[track_caller]
    pub fn fails_with(self, cause: &str) -> String {
        assert!(
            matches!(self.code, Some(1 | 2)),
            "{:?} {}",
            self.code,
            self.stderr
        );
        assert!(self.stderr.contains(cause), "{}", self.stderr);
        self.stdout
    }
}
