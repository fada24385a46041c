use crate::error::{c_string, check, text};
use crate::module::{self, Module};
use crate::{sys, Result};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;
use std::time::Duration;

/// Where a rank does its work. Buffers may live anywhere, whatever the home.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// The GPU of this thread's CUDA context; the host if it has none.
    Auto,
    /// The CPU.
    Host,
    /// The GPU with this CUDA ordinal.
    Device(i32),
}

impl Home {
    pub(crate) fn raw(self) -> (sys::tutti_home_t, i32) {
        match self {
            Self::Auto => (sys::TUTTI_HOME_AUTO, 0),
            Self::Host => (sys::TUTTI_HOME_HOST, 0),
            Self::Device(ordinal) => (sys::TUTTI_HOME_DEVICE, ordinal),
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Params(Vec<(String, String)>);

impl Params {
    pub fn push(&mut self, key: &str, value: impl ToString) {
        self.0.push((key.into(), value.to_string()));
    }

    pub fn with_raw<R>(&self, body: impl FnOnce(&[sys::tutti_param_t]) -> Result<R>) -> Result<R> {
        let terminate = |(key, value): &(String, String)| Ok((c_string(key.as_str())?, c_string(value.as_str())?));
        let owned = self.0.iter().map(terminate).collect::<Result<Vec<_>>>()?;
        let raw = owned.iter().map(|(key, value)| sys::tutti_param_t { key: key.as_ptr(), value: value.as_ptr() });
        body(&raw.collect::<Vec<_>>())
    }
}

/// How to create a communicator.
#[derive(Clone, Default)]
pub struct Config<'a> {
    home: Option<Home>,
    timeout_ms: i32,
    max_channels: u32,
    registry: Option<&'a Registry>,
    settings: Params,
}

impl<'a> Config<'a> {
    /// All defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Where this rank does its work.
    pub fn home(self, home: Home) -> Self {
        Self { home: Some(home), ..self }
    }

    /// The longest time without progress. `None` waits for ever.
    pub fn timeout(self, timeout: Option<Duration>) -> Self {
        let milliseconds = |limit: Duration| limit.as_millis().clamp(1, i32::MAX as u128) as i32;
        Self { timeout_ms: timeout.map_or(sys::TUTTI_NO_TIMEOUT, milliseconds), ..self }
    }

    /// The most parallel channels that a call may use.
    pub fn max_channels(self, max_channels: u32) -> Self {
        Self { max_channels, ..self }
    }

    /// The modules to choose from.
    pub fn registry(self, registry: &'a Registry) -> Self {
        Self { registry: Some(registry), ..self }
    }

    /// Overrides an environment variable, such as `TUTTI_ALGORITHM`.
    pub fn setting(mut self, name: &str, value: impl ToString) -> Self {
        self.settings.push(name, value);
        self
    }

    pub(crate) fn pass(&self, call: impl FnOnce(&sys::tutti_comm_config_t) -> sys::tutti_status_t) -> Result<()> {
        let (home, device) = self.home.unwrap_or(Home::Auto).raw();
        self.settings.with_raw(|settings| {
            check(call(&sys::tutti_comm_config_t {
                home,
                device,
                timeout_ms: self.timeout_ms,
                max_channels: self.max_channels,
                registry: self.registry.map_or(null_mut(), |registry| registry.0),
                settings: settings.as_ptr(),
                setting_count: settings.len() as u64,
                ..Default::default()
            }))
        })
    }
}

/// A set of modules. Communicators keep the ones that they were created with.
pub struct Registry(*mut sys::tutti_registry_t);

// SAFETY: only `&mut self` changes a registry.
unsafe impl Send for Registry {}
unsafe impl Sync for Registry {}

impl Registry {
    /// The bundled modules and those on `TUTTI_MODULE_PATH`.
    pub fn new() -> Result<Self> {
        Self::create(0)
    }

    /// No modules.
    pub fn empty() -> Result<Self> {
        Self::create(sys::TUTTI_REGISTRY_EMPTY as u32)
    }

    fn create(flags: u32) -> Result<Self> {
        let mut raw = null_mut();
        check(unsafe { sys::tutti_registry_create(flags, &mut raw) })?;
        Ok(Self(raw))
    }

    /// Adds a module's shared object, or all of those in a folder.
    ///
    /// # Safety
    /// Loading a shared object runs its code.
    pub unsafe fn add_path(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = c_string(path.as_ref().as_os_str().as_bytes())?;
        check(sys::tutti_registry_add_path(self.0, path.as_ptr()))
    }

    /// Adds a module of this process. It is never dropped, since communicators may outlive the registry.
    pub fn add(&mut self, module: impl Module) -> Result<()> {
        check(unsafe { sys::tutti_registry_add_module(self.0, module::leak_table(module)) })
    }

    /// Which files were refused, and why.
    pub fn refusals(&self) -> Vec<String> {
        let entries = (0..).map(|index| unsafe { sys::tutti_registry_refusal(self.0, index) });
        entries.take_while(|entry| !entry.is_null()).map(|entry| unsafe { text(entry) }).collect()
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        unsafe { sys::tutti_registry_destroy(self.0) };
    }
}
