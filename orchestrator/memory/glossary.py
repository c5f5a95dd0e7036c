"""What developers know and a general embedding model does not: what a tool is for, and the trade's words in Chinese.

A text with one of a topic's words is taken to have the topic's name as well. After a change, raise `store.VERSION`.
"""

import re
import unicodedata

from orchestrator.protocol import ranking

_TOOLS = {
    "package manager": "npm pnpm yarn bun pip pip3 pipenv poetry uv conda bundler composer cocoapods nuget brew apt",
    "dependency": "dependencies deps dependabot renovate library libraries third-party gem gems crate crates",
    "lint": "linter linters ruff flake8 pylint eslint biome clippy golangci rubocop shellcheck stylelint ktlint",
    "format": "formatter prettier isort gofmt rustfmt clang-format",
    "type check": "mypy pyright tsc typecheck typing",
    "test": "pytest unittest tox nox jest vitest mocha junit rspec phpunit tdd",
    "browser test": "playwright cypress selenium puppeteer e2e end-to-end",
    "load test": "k6 locust jmeter wrk benchmark",
    "build": "compile cmake ninja bazel gradle maven mvn webpack vite esbuild rollup makefile",
    "database": "db sql postgres postgresql psql psycopg psycopg2 mysql mariadb sqlite mongodb mongo duckdb",
    "database orm": "sqlalchemy prisma typeorm sequelize hibernate mybatis gorm drizzle orm",
    "migration": "alembic flyway liquibase",
    "cache": "redis memcached",
    "message queue": "kafka rabbitmq sqs nats pulsar rocketmq",
    "background job": "celery sidekiq bullmq worker cron crontab",
    "container": "docker dockerfile dockerfiles podman containerize containerise",
    "kubernetes": "k8s kubectl helm kustomize",
    "infrastructure": "terraform pulumi ansible cloudformation",
    "cloud": "aws gcp gcloud azure s3 ec2 serverless",
    "ci": "jenkins circleci travis",
    "frontend": "front-end react vue svelte angular nextjs nuxt jsx tsx ui",
    "css style": "css tailwind sass scss",
    "javascript": "js node nodejs",
    "typescript": "ts",
    "python": "py django flask fastapi",
    "go": "golang",
    "rust": "cargo rustc",
    "java": "jdk jvm",
    "ios": "iphone xcode",
    "shell": "bash zsh sh",
    "http": "httpx axios curl",
    "api": "endpoint endpoints openapi swagger graphql",
    "rpc": "grpc protobuf protoc proto",
    "log": "logger loguru log4j winston",
    "monitoring": "prometheus grafana datadog sentry opentelemetry",
    "documentation": "docs document mkdocs sphinx docusaurus docstring docstrings javadoc jsdoc",
    "login": "auth authentication oauth sso oidc saml jwt keycloak sign-in",
    "payment": "stripe paypal alipay billing",
    "dataframe": "pandas polars",
    "certificate": "ssl tls cert certs",
    "secret": "credential credentials vault keychain",
    "security": "xss csrf ssrf injection sanitize sanitise dompurify vulnerability cve",
    "cors": "cross-origin preflight",
    "rate limit": "throttle throttling throttled quota 429",
    "health check": "healthcheck healthz liveness readiness",
    "timeout": "deadline timed hang hangs hanging etimedout",
    "permission": "eacces eperm forbidden 403 rbac",
    "flaky": "intermittent intermittently",
    "accessibility": "a11y aria accessible",
    "translation": "i18n l10n locale locales localization localisation",
    "review": "reviewer reviewers codeowners",
    "fix": "hotfix hotfixes bugfix",
    "image": "picture pictures photo photos png jpeg jpg webp",
    "pull request": "pr prs mr",
    "repository": "repo monorepo",
    "production": "prod",
    "config": "configuration configure settings",
    "environment": "env",
    "delete": "rm remove unlink erase",
    "edit": "modify",
    "folder": "directory dir",
    "out of memory": "oom outofmemoryerror",
}
_CHINESE = """
    删除 删掉 删 移除 清理=delete; 修改 改动 编辑=edit; 覆盖=overwrite; 覆盖率=coverage; 新增 添加=add; 创建 新建=create
    更新=update; 升级=upgrade; 安装=install; 依赖 第三方=dependency; 提交=commit; 推送=push; 强推 强制推送=force push
    分支=branch; 合并=merge; 合并请求=pull request; 变基=rebase; 冲突=conflict; 回滚=rollback; 仓库=repository
    子模块=submodule; 标签=tag label; 评审 审查=review; 批准 审批=approval; 版本=version; 发布 发版 上线=release deploy
    部署=deploy; 生产 线上=production; 预发=staging; 环境=environment; 变量=variable; 配置=config; 构建 编译 打包=build
    镜像=image mirror; 容器=container; 集群=cluster; 服务器=server; 端口=port; 域名=domain; 证书=certificate; 代理=proxy
    网关=gateway; 网络=network; 跨域=cors; 测试=test; 单测 单元测试=unit test; 集成=integration; 压测=load test
    数据库=database; 迁移=migration; 备份=backup; 字段=column field; 索引=index; 主键=primary key; 外键=foreign key
    事务=transaction; 查询=query; 数据表 建表 删表=table; 连接池=connection pool; 连接=connection; 缓存=cache
    队列=queue; 消息=message; 消费者=consumer; 定时=schedule; 任务=job task; 接口=api; 请求=request; 响应=response
    分页=pagination; 幂等=idempotent; 限流=rate limit; 重试=retry; 超时=timeout; 过期=expire; 并发=concurrency
    异步=async; 线程=thread; 锁=lock; 死锁=deadlock; 内存=memory; 磁盘=disk; 性能=performance; 慢=slow; 日志=log
    监控=monitoring; 指标=metric; 告警=alert; 异常=exception; 错误 报错=error; 失败=fail; 崩溃=crash; 调试=debug
    修复=fix; 重构=refactor; 登录=login; 认证 鉴权=authentication; 权限=permission; 密码=password; 密钥=secret key
    令牌=token; 加密=encrypt; 签名=signature; 会话=session; 注入=injection; 校验 验证=validate verify; 前端=frontend
    后端=backend; 组件=component; 页面=page; 样式=style; 表单=form; 按钮=button; 图标=icon; 图片=image
    颜色=color colour; 路由=route; 状态=state; 静态=static; 文档=documentation; 注释=comment; 命名=name
    规范 约定=convention; 格式=format; 缩进=indent; 类型=type; 函数=function; 模块=module; 导入=import; 导出=export
    循环=loop circular; 脚本=script; 路径=path; 目录 文件夹=folder; 文件=file; 临时=temporary; 上传=upload
    下载=download; 编码 乱码=encoding; 换行=line ending; 时区=timezone; 日期=date; 多语言 国际化 翻译=translation
    邮件=email; 短信=sms; 通知=notification; 支付=payment; 批量=batch bulk; 模型=model; 训练=training; 数据集=dataset
    开关=flag toggle; 兼容=compatible; 废弃=deprecated; 序列化=serialize
"""

_TOPICS = {word: topic for topic, words in _TOOLS.items() for word in words.split()} | {
    word: topic
    for words, _, topic in (entry.partition("=") for entry in re.split(r"[;\n]", _CHINESE))
    for word in words.split()
}
# Literals and single character classes, so it is linear.
_TERM = re.compile(
    "|".join(sorted((word for word in _TOPICS if not word.isascii()), key=len, reverse=True)) + "|[a-z0-9-]+"
)


def topics(text: str) -> str:
    found = _TERM.findall(unicodedata.normalize("NFKC", text[: ranking.MAX_TEXT]).lower())
    words = (word for term in found for word in (term, *term.split("-")))
    return ", ".join(dict.fromkeys(_TOPICS[word] for word in words if word in _TOPICS))


def explained(text: str) -> str:
    return f"{text} ({names})" if (names := topics(text)) else text
